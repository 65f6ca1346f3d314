"""What only a build of many actions does: a large restore, and state kept in parts."""

import json
import random
from pathlib import Path

from workspace import built

from kforge.engine.state.tables import Tables

RULES = """
    def _pair(ctx):
        name = ctx.label.name
        first, second = [ctx.actions.declare_file(name + end) for end in (".1", ".2")]
        ctx.actions.expand_template(
            template = ctx.file.src, output = first, substitutions = {"@": name})
        ctx.actions.symlink(output = second, target_file = first)
        return [DefaultInfo(files = depset([second]))]

    pair = rule(_pair, attrs = {"src": attr.label(allow_single_file = True)})
"""


def write_pairs(ws, count, source, more=""):
    """Two actions for each `n`, from the file that the expression `source` names."""
    pairs = f'[pair(name = "t%d" % n, src = {source}) for n in range({count})]'
    ws.write({"rules.bzl": RULES, "BUILD": f'load(":rules.bzl", "pair")\n{pairs}\n{more}'})


def test_a_restore_of_many_actions_is_checked_like_any_other(ws):
    count = 401
    more = (
        'genrule(name = "z", srcs = [":t0"], outs = ["z.txt"], cmd = "cp $< $@")\n'
        'genrule(name = "loud", outs = ["loud.txt"], cmd = "echo hear me; touch $@")'
    )
    write_pairs(ws, count, f'"last" if n == {count - 1} else "shared"', more)
    ws.write({"shared": "old @", "last": "last @"})
    total = 2 * count + 2

    assert built(ws, "-j2") == {"executed": total}
    ws.run("clean")
    again = ws.run("build", "//...", "-j2", "--json")
    assert json.loads(again.stdout)["actions"]["disk_cache"] == total
    assert again.stderr.count("hear me") == 1
    assert built(ws, "-j3") == {"up_to_date": total}

    ws.run("clean")
    for blob in Path(ws.disk_cache, "v1/cas").glob("*/*"):
        if blob.read_text() == f"old t{count - 2}":
            blob.write_text("damaged")
    ws.write({"last": "new @"})
    assert built(ws, "-j2") == {"disk_cache": total - 3, "executed": 3}
    assert ws.read(f"kforge-bin/t{count - 1}.2") == f"new t{count - 1}"
    assert all(ws.read(f"kforge-bin/t{n}.2") == f"old t{n}" for n in range(count - 1))

    ws.write({"shared": "edited @"})
    assert built(ws, "-j2") == {"executed": total - 3, "up_to_date": 3}
    assert all(ws.read(f"kforge-bin/t{n}.2") == f"edited t{n}" for n in range(count - 1))


def test_an_analysis_that_fails_leaves_earlier_outputs_as_they_were(ws):
    earlier, count = 10, 100
    for pairs, text in [(count, "cached @"), (earlier, "built @")]:
        write_pairs(ws, pairs, '"shared"')
        ws.write({"shared": text})
        ws.run("clean")
        built(ws, "-j2")
    write_pairs(ws, count, '"shared"', 'pair(name = "bad", src = "//no:x")')
    ws.write({"shared": "cached @"})
    assert "//no" in ws.run("build", "//...", "-j2", code=1).stderr
    assert all(ws.read(f"kforge-bin/t{n}.2") == f"built t{n}" for n in range(earlier))


def test_a_repeated_command_notices_a_change_to_any_of_many_files(ws):
    count = 300
    write_pairs(ws, count, '"s%d" % n')
    ws.write({f"s{n}": "old @" for n in range(count)})
    built(ws)
    for n in (0, count // 2, count - 1):
        assert built(ws) == {"up_to_date": 2 * count}
        ws.write({f"s{n}": "new @"})
        assert built(ws) == {"executed": 2, "up_to_date": 2 * count - 2}
        ws.write({f"kforge-bin/t{n}.2": "tampered"})
        assert built(ws) == {"disk_cache": 1, "up_to_date": 2 * count - 1}
        assert ws.read(f"kforge-bin/t{n}.2") == f"new t{n}"


def test_tables_load_as_they_were_saved_or_without_their_changes_as_they_once_were(tmp_path):
    rng, path = random.Random(0), str(tmp_path / "tables")
    changes = Path(path + "-changes")
    file, tables, history, fell_back = Tables(path), [dict.fromkeys(range(50), -1), {}], [], 0
    for step in range(300):
        for _ in range(rng.choice([0, 1, 1, 2, 20])):
            rng.choice(tables)[rng.randrange(80)] = step
        if rng.random() < 0.1:
            rng.choice(tables).pop(rng.randrange(80), None)
        history.append([table.copy() for table in tables])
        file.save(history[-1], step)
        assert Tables(path).load() == (tables, step)
        if rng.random() < 0.3:
            if rng.random() < 0.3:
                changes.unlink(missing_ok=True)
            file = Tables(path)
            tables, saved_at = file.load()
            assert tables == history[saved_at]
            fell_back += saved_at < step
    assert fell_back
