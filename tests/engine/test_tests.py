import json
from xml.etree import ElementTree

import pytest

TESTS = {
    "BUILD": """
        sh_test(name = "good", srcs = ["good.sh"], data = ["data.txt"],
                args = ["$(location data.txt)"])
        sh_test(name = "bad", srcs = ["bad.sh"], tags = ["slow"])
        sh_test(name = "skip", srcs = ["skip.sh"])
        sh_test(name = "hang", srcs = ["hang.sh"], tags = ["manual"])
        test_suite(name = "quick", tags = ["-slow"])
        filegroup(name = "no_test")
    """,
    "data.txt": "yes",
    "good.sh": '#!/bin/sh\ngrep yes "$1" && touch "$TEST_TMPDIR/x"\n',
    "bad.sh": "#!/bin/sh\nprintf 'expected <1> \\033[0m\\n'; exit 4\n",
    "skip.sh": """#!/bin/sh
echo '{"status": "skipped", "reason": "no GPU"}' > $KFORGE_TEST_REPORT""",
    "hang.sh": "#!/bin/sh\nsleep 1000\n",
}


@pytest.fixture(autouse=True)
def tests(ws):
    ws.write(TESTS)


def verdicts(ws, *args, **options):
    found = ws.json("test", *args, **options)["tests"]
    return {label[3:]: (test["status"], test["cached"]) for label, test in found.items()}


def test_only_passes_are_cached(ws):
    others = {"bad": ("failed", False), "skip": ("skipped", False)}
    assert verdicts(ws, "//...", code=3) == {"good": ("passed", False), **others}
    assert verdicts(ws, "//...", code=3) == {"good": ("passed", True), **others}
    assert verdicts(ws, ":good") == verdicts(ws, ":good") == {"good": ("passed", True)}
    assert verdicts(ws, ":good", "--nocache_test_results") == {"good": ("passed", False)}
    ws.write({"data.txt": "no"})
    assert verdicts(ws, ":good", code=3) == {"good": ("failed", False)}


def test_exit_codes_suites_and_filters(ws):
    assert set(verdicts(ws, ":quick")) == {"good", "skip"}
    assert "no GPU" in ws.run("test", ":quick", "--fail-on-skip", code=3).stderr
    assert set(verdicts(ws, "//...", "--test_tag_filters", "-slow", "-//:skip")) == {"good"}
    assert not ws.json("test", ":no_test", code=4)["ok"]


def test_a_timeout_fails_and_is_not_cached(ws):
    for _ in range(2):
        test = ws.json("test", ":hang", "--test_timeout=1", code=3)["tests"]["//:hang"]
        assert (test["reason"], test["cached"]) == ("the test timed out after 1 s", False)


def test_a_report_cannot_hide_a_failure(ws):
    ws.write({"skip.sh": TESTS["skip.sh"] + "\nexit 1"})
    assert verdicts(ws, ":skip", code=3) == {"skip": ("failed", False)}


def test_logs_junit_and_profile(ws):
    shown = ws.run("test", "//...", "--junit_xml=out/r.xml", "--profile=p.json", code=3).stderr
    assert "expected <1>" in shown and "yes" not in shown
    assert "expected <1>" in ws.read("kforge-bin/bad.testlogs/test.log")
    suite = ElementTree.parse(ws.path / "out/r.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert "expected <1>" in suite.find("testcase[@name='bad']/system-out").text
    events = json.loads(ws.read("p.json"))["traceEvents"]
    assert {"Testing //:bad", "Loading and analysis"} <= {e["name"] for e in events if e["dur"] > 0}
    assert "yes" in ws.run("test", ":good", "--test_output=all").stderr


def test_a_failed_rerun_takes_back_the_pass(ws, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    ws.write({"good.sh": f"#!/bin/sh\ntest -d {outside}"})
    assert verdicts(ws, ":good") == {"good": ("passed", False)}
    outside.rmdir()
    for flags in (["--nocache_test_results"], []):
        assert verdicts(ws, ":good", *flags, code=3) == {"good": ("failed", False)}


@pytest.mark.parametrize("link", ["t.testlogs", "t.testlogs/test.log"])
def test_the_log_of_a_verdict_follows_no_link(ws, link):
    rule = """
        def _impl(ctx):
            report = ctx.actions.declare_file("verdict.json")
            ctx.actions.write(report, '{"status": "passed"}')
            return [DefaultInfo(), VerdictInfo(report = report)]

        verdict_test = rule(_impl, test = True)
    """
    build = 'load(":r.bzl", "verdict_test")\nverdict_test(name = "t")'
    ws.write({"r.bzl": rule, "BUILD": build, "mine/test.log": "mine"})
    (path := ws.path / "kforge-bin" / link).parent.mkdir(parents=True)
    path.symlink_to(ws.path / link.replace("t.testlogs", "mine"))
    ws.run("test", ":t")
    assert ws.read("mine/test.log") == "mine"
    assert ws.read("kforge-bin/t.testlogs/test.log").startswith("passed")
