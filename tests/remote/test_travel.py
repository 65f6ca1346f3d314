"""Checks and timings on another machine: out of a bundle, and on remote workers."""

import fcntl
import gzip
import json
import os
import signal
import subprocess
import uuid
from collections import Counter
from contextlib import suppress

import pytest
import workspace
from remote.mocks import eventually
from servers import BASE_SYSTEM, Casd, Nginx, descendants, programs

from kforge.engine.agent.facts import machine_facts
from kforge.engine.agent.job import Job, Result, Results
from kforge.engine.cache.digest import digest_of_file

pytestmark = pytest.mark.skipif(os.uname().machine != "x86_64", reason="it names x86-64 targets")

TARGET = "x86-64-v2"
HERE, THERE, PROFILE = "here", "there", "--profile=trace.json"
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
FILES = {
    "BUILD": """
        load("@kforge//rules:defs.bzl", "kernel", "kernel_library", "op", "tuning_matrix")

        op(
            name = "negate",
            signature = "(x: f32[N]) -> (y: f32[N])",
            oracle = "negate.py",
            shapes = [{"N": 64}],
            where = ["N <= 1000"],
        )

        kernel(name = "cpu", op = ":negate", srcs = ["negate.c"], params = {"WAY": 0})

        kernel(
            name = "cuda",
            op = ":negate",
            srcs = ["negate.cu"],
            archs = ["sm_90"],
            call = "negate_all<<<(N + 63) / 64, 64, 0, stream>>>(y, x, N)",
            defines = ["KF_OPAQUE_HALVES"],
        )

        tuning_matrix(name = "fast", kernels = [":cpu"], params = {"WAY": [0, 1, 2]}, pins = "pins.json")

        tuning_matrix(name = "fast_cuda", kernels = [":cuda"], pins = "cuda.pins.json")

        kernel_library(name = "wide", kernels = [":cpu"], targets = ["x86-64-v4"])
        """,  # noqa: E501
    # Ways 0 and 3 are a thousand times slower than way 1, and way 2 is wrong.
    "negate.c": """
        #include <stdint.h>

        void negate(const float* x, float* y, int64_t N) {
          for (volatile int i = 0; i < (WAY % 3 ? 0 : 100000 + WAY); i++) continue;
          for (int64_t i = 0; i < N; i++) y[i] = WAY == 2 ? x[i] : -x[i];
        }
        """,
    "negate.cu": """
        __global__ void negate_all(float* y, const float* x, int count) {
          const int i = blockIdx.x * blockDim.x + threadIdx.x;
          if (i < count) y[i] = -x[i];
        }
        """,
}
ORACLE = """
import os, time

while os.path.exists("/gate/closed"):  # which only a worker sees
    time.sleep(0.05)


def negate(x):
    return -x
"""
ADAPTIVE = 'pins = "pins.json", search = "adaptive", budget = 3, cases = "auto"'
RANKING = {0: "ok", 1: "ok", 2: "wrong"}


@pytest.fixture
def ws(project):
    """Its compiles come from the shared cache. No check does, as its oracle is new."""
    return project.write(FILES | {"negate.py": f"{ORACLE}# {uuid.uuid4()}\n"})


def bundle(ws, folder, *words):
    ws.run("bundle", *words, "--output", folder / "job.tar", env=NO_GPU)
    subprocess.run(["tar", "xf", "job.tar"], cwd=folder, check=True)
    return folder / "job"


def start_job(job, *flags):
    """It sees the base system and its own folder: no network, no kforge, and no GPU."""
    mounts = [w for path in filter(os.path.exists, BASE_SYSTEM) for w in ("--ro-bind", path, path)]
    sandbox = [programs.bubblewrap(), "--unshare-all", "--die-with-parent", *mounts]
    sandbox += ["--proc", "/proc", "--dev", "/dev", "--bind", job, "/a job"]
    command, env = [*sandbox, "/a job/run", *flags], {"PATH": "/usr/bin:/bin"}
    return subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True)


def run_job(job, *flags, code=0):
    with start_job(job, *flags) as process:
        said = process.communicate(timeout=900)[1]
    assert (process.returncode, "Traceback" in said) == (code, False), said
    return said


def results_of(job):
    return Results.read(job / "results.json", "")


def measured(ws):
    """How many checks and timings the last command ran, and where."""
    names = [event["name"] for event in json.loads(ws.read("trace.json"))["traceEvents"]]
    names = [name for name in names if name.startswith(("Checking", "Timing", "Measuring"))]
    return Counter((name.split()[0], THERE if "(remote)" in name else HERE) for name in names)


def tune(ws, *flags, label="//:fast"):
    (case,) = ws.json("tune", label, "--pin", PROFILE, *flags, env=NO_GPU)["tuning"][label]
    return case, measured(ws)


def ranking(case):
    return {row["params"]["WAY"]: row["status"] for row in case["variants"]}


def pinned(ws):
    (pin,) = json.loads(ws.read("pins.json"))["targets"][TARGET].values()
    return pin["params"]


def test_a_bundle_is_killed_resumes_and_gives_pins(ws, tmp_path):
    pin = {"kernel": "//:cpu", "params": {"WAY": 3}, "compiler": "clang", "fp": "contract"}
    pin |= {"vectorize": "default", "source": "sha256:0", "device": "an earlier one"}
    ws.write({"pins.json": json.dumps({"version": 1, "targets": {TARGET: {"True": pin}}})})
    ws.write({"BUILD": ws.read("BUILD").replace("[0, 1, 2]", "[0, 1, 2, 3]")})
    secrets = "--action_env=TOKEN=hunter2", "--define=password=hunter2"
    job = bundle(ws, tmp_path, "//:fast", "--for", TARGET, *secrets)
    assert b"hunter2" not in gzip.decompress((job / "job.json.gz").read_bytes())
    assert not (ws.path / "kforge-bin/negate.suite").exists()
    assert "steps are left" in run_job(job, "--time_limit=0")
    with open(os.devnull) as machine:  # as another agent holds it
        fcntl.flock(machine, fcntl.LOCK_EX)
        assert "steps are left" in run_job(job, "--time_limit=1s") and not results_of(job).results
    assert "no results yet" in ws.run("import", job / "results.json", code=1).stderr
    with start_job(job, "-j1") as process:
        eventually(lambda: results_of(job).results)
        process.kill()
    early = results_of(job).results
    assert 0 < len(early) < 10

    assert ws.json("import", job / "results.json")["import"]["left"] > 0

    said = run_job(job)
    whole = results_of(job).results
    assert said.count("Checking") == 4 - len(early)
    assert len(whole) == 10 and all(whole[ticket] == early[ticket] for ticket in early)
    assert "[" not in run_job(job)

    def refused(text):
        (tmp_path / "bad.json").write_text(text)
        before = ws.read("kforge-out/staged/imported/index.json")
        errors = ws.run("import", tmp_path / "bad.json", code=1).stderr
        assert ws.read("kforge-out/staged/imported/index.json") == before
        return errors

    text, source = (job / "results.json").read_text(), ws.read("negate.c")
    for damaged in (text[:-99], text.replace("wrong", "passed"), "[]"):
        assert "it is damaged" in refused(damaged)
    ws.write({"negate.c": source.replace("? x[i]", "? 0")})
    assert "the results of //:fast are for other sources" in refused(text)
    ws.write({"negate.c": source})

    assert ws.json("import", job / "results.json")["import"]["left"] == 0
    for _ in range(
        2
    ):  # The old pin was a finalist only as such, and that does not outdate the final.
        case, ran = tune(ws, "--target", TARGET)
        assert (ranking(case), pinned(ws)) == (RANKING | {3: "ok"}, {"WAY": 1})
        assert ran.keys() <= {("Checking", HERE)}  # which only passes the verdict on
    (final,) = (r for r in whole.values() if "finalists" in r.message)
    (samples,) = json.loads(*final.outputs.values())["cases"].values()
    (times,) = samples[case["winner"]["id"]]
    assert min(times) - 0.1 <= case["winner"]["median_ns"][0] <= max(times) + 0.1

    # Once the sources differ, this machine measures for itself.
    ws.write({"negate.c": source.replace("? x[i]", f"? {uuid.uuid4().int % 10**6}")})
    case, ran = tune(ws, "--target", TARGET)
    assert (ranking(case), case["winner"]["status"]) == (RANKING | {3: "ok"}, "ok")
    assert ran["Timing", HERE]


def test_a_cuda_bundle_is_emulated_where_there_is_no_gpu(ws, tmp_path):
    job = bundle(ws, tmp_path, "//:cuda", "//:fast_cuda", "--for", "sm_90")
    assert (tmp_path / "job.tar").stat().st_size < 30e6
    with start_job(job, "-j1") as process:
        eventually(lambda: (job / "results.json").exists() and results_of(job).results)
        process.kill()
    assert "checks are emulated and nothing is timed" in run_job(job)
    reports = ws.json("import", job / "results.json", env=NO_GPU)["import"]["reports"]
    assert [(each["status"], each["device"]) for each in reports] == [("passed", "emulated")] * 2
    case, _ = tune(ws, label="//:fast_cuda")
    assert case["winner"]["status"] == "untimed"
    assert not (ws.path / "cuda.pins.json").exists()

    # What a GPU would send back is made up here.
    results = results_of(job)
    results.save(tmp_path / "emulated.json")
    facts = {"name": "Pretend GPU", "targets": ["sm_90"], "devices": [{"arch": "sm_90"}]}
    results.devices = {"gpu": facts}
    for ticket, result in results.results.items():
        late = {"status": "failed", "fault": "timeout", "reason": "as planted"}
        verdict = (late if result.label == "//:cuda" else {"status": "passed"}) | {
            "device": "Pretend GPU"
        }
        results.results[ticket] = with_report(result, verdict)
    results.save(job / "results.json")
    assert "sets aside the timings" in ws.run("import", job / "results.json").stderr

    def tested(code):
        (test,) = ws.json("test", "//:cuda_test", code=code, env=NO_GPU)["tests"].values()
        return test["status"], test["device"]

    assert tested(4) == ("skipped", "Pretend GPU")
    assert "Pretend GPU stay in use" in ws.run("import", tmp_path / "emulated.json").stderr
    assert tested(4) == ("skipped", "Pretend GPU")
    case, _ = tune(ws, "--target=sm_90", label="//:fast_cuda")
    assert (case["device"], case["winner"]["status"]) == ("Pretend GPU", "untimed")

    def time_there(message, outputs):
        """The timing's other input is made here as it would be there."""
        (task,) = (
            t
            for t in Job.read(job / "job.json.gz").tasks
            if t.step.probe and message in t.step.message
        )
        inputs = {p: text or digest_of_file(ws.path / p) for p, text in task.inputs.items()}
        texts = dict(zip(task.step.outputs, map(json.dumps, outputs), strict=True))
        results.results[task.step.ticket(inputs)] = Result("", "", task.sources, texts, "", True)
        results.save(job / "results.json")
        ws.run("import", job / "results.json")
        return tune(ws, label="//:fast_cuda")[0]["winner"]

    variant, samples = case["winner"]["id"], [[700.0] * 7]
    screening = [{"cases": {"True": samples}}, {"status": "ok", "exit_code": 0, "output": ""}]
    assert time_there(variant, screening)["status"] == "untimed"
    assert not (ws.path / "cuda.pins.json").exists()
    final = {"cases": {"True": {variant: samples}}, "wrong": {}}
    assert time_there("finalists of", [final])["median_ns"] == [700]
    pins = json.loads(ws.read("cuda.pins.json"))["targets"]
    assert pins["sm_90"]["True"]["device"] == "Pretend GPU"

    ws.write({"negate.py": ws.read("negate.py") + "\n"})
    assert tested(0) == ("passed", "emulated")


def test_a_fault_found_elsewhere_stops_every_build_of_that_kernel(ws, tmp_path):
    only_there = 'if (getenv("CUDA_DEVICE_ORDER")) %s;\n  for (volatile'
    source = "#include <stdlib.h>\n" + ws.read("negate.c")
    build = (
        ws.read("BUILD")
        .replace("x86-64-v4", TARGET)
        .replace('"WAY": 0}', '"WAY": 1}, check_timeout = 1')
    )

    def run_there(misdeed, folder):
        ws.write(
            {"BUILD": build, "negate.c": source.replace("for (volatile", only_there % misdeed)}
        )
        folder.mkdir()
        job = bundle(ws, folder, "//:cpu", "--for", TARGET)
        done = subprocess.run([job / "run"], env={"PATH": os.defpath, "CUDA_DEVICE_ORDER": "x"})
        assert done.returncode == 3
        ws.run("import", job / "results.json")
        return results_of(job)

    results = run_there("return", tmp_path / "wrong")
    assert "a bundle found this" in ws.run("build", "//:wide", code=1).stderr
    ws.run("test", "//:cpu_test", code=3)

    # A pass on another kind of machine does not take it back.
    results.devices["machine"]["cores"] += 1
    results.results = {t: with_report(r, {"status": "passed"}) for t, r in results.results.items()}
    results.save(tmp_path / "other.json")
    ws.run("import", tmp_path / "other.json")
    ws.run("build", "//:wide", code=1)

    # An edit does. A time-out is no fault, and the next run tries again.
    (late,) = run_there(
        "for (volatile int on = 1; on;) continue", tmp_path / "late"
    ).results.values()
    assert not late.final
    ws.run("build", "//:wide")


def with_report(result, report):
    return Result(**vars(result) | {"outputs": {result.report: json.dumps(report)}})


@pytest.mark.skipif(machine_facts()["level"] == "x86-64-v4", reason="this CPU has AVX-512")
def test_an_imported_verdict_ships_a_library_that_cannot_run_here(ws, tmp_path):
    job = bundle(ws, tmp_path, "//:wide", "--for", "x86-64-v4")
    assert "this bundle is for x86-64-v4, and this machine has" in run_job(job, code=1)
    assert not (job / "results.json").exists()

    # No machine here can run the check, so its result is made up.
    order = Job.read(job / "job.json.gz")
    (task,) = (task for task in order.tasks if task.step.probe)
    result = Result("//:wide", "", task.sources, {}, task.step.report, True)
    passed = {
        task.sources: with_report(result, {"version": 1, "status": "passed", "device": "cpu"})
    }
    Results("", order.order, {"machine": {"name": "Pretend"}}, passed).save(job / "results.json")
    ws.run("import", job / "results.json")
    ws.run("build", "//:wide")
    ws.write({"negate.py": ws.read("negate.py") + "\n"})
    assert "allow_unchecked" in ws.run("build", "//:wide", code=1).stderr


def test_mistakes_in_asking_for_a_bundle(ws):
    def error(*words, code=1):
        return ws.run("bundle", *words, code=code).stderr

    assert "names no known CPU or GPU" in error("//:cpu", "--for=pentium")
    assert "nothing in //:cpu is checked or timed on sm_90" in error("//:cpu", "--for=sm_90")
    assert "would overwrite negate.c" in error("//:cpu", "--for", TARGET, "-o", "negate.c", code=2)
    assert "No such file" in ws.run("import", "results.json", code=1).stderr
    assert not (ws.path / "job.tar").exists()


def test_an_adaptive_matrix_with_derived_cases_travels_as_a_sample(ws, tmp_path):
    """Its op takes any size, so the Python that travels also checks calls too large for memory."""
    build = ws.read("BUILD").replace('where = ["N <= 1000"],', "")
    ws.write({"BUILD": build.replace('pins = "pins.json"', ADAPTIVE)})
    job = bundle(ws, tmp_path, "//:fast", "--for", TARGET)
    run_job(job)
    assert "fix: name the results.json" in ws.run("import", job, code=2).stderr
    assert "has no pin" not in ws.run("import", job / "results.json").stderr
    case, ran = tune(ws, "--target", TARGET)
    assert (ranking(case), case["winner"]["params"]) == (RANKING, {"WAY": 1})
    assert ("Timing", HERE) not in ran


class Pool:
    """Workers that share a store, and nginx to deal out the actions among them.

    Their checks wait until `gate` is removed.
    """

    def __init__(self, start, *worker_flags):
        self.store = store = start(Casd)
        (store.folder / "gate").mkdir()
        self.gate = store.folder / "gate/closed"
        self.gate.touch()
        flags = [f"--{service}-remote=http://127.0.0.1:{store.port}" for service in ("ac", "cas")]
        flags.append(mount(self.gate.parent, "/gate"))
        self.workers = [start(Casd, *flags, *own, execute=True) for own in worker_flags]
        servers = "".join(f"server 127.0.0.1:{worker.port};" for worker in self.workers)
        directives = f"""
            grpc_read_timeout 1h;
            location /build.bazel.remote.execution.v2.Execution/ {{ grpc_pass grpc://workers; }}
            location / {{ grpc_pass grpc://127.0.0.1:{store.port}; }}
        """
        self.url = start(Nginx, directives, "grpc", f"upstream workers {{ {servers} }}").url

    def tune(self, ws):
        """Compiles here first, as a worker would copy the whole toolchain for each compile."""
        ws.run("bundle", "//:fast", "--for", TARGET)
        flags = [f"--remote_executor={self.url}", "--remote_timeout=300", "--retime", "--pin"]
        return ws.start("tune", "//:fast", "--target", TARGET, "--json", PROFILE, *flags)


def mount(folder, place):
    return f"--runner-arg=--ro-bind-mount={folder}:{place}"


def checks_on(worker):
    found = []
    for pid in descendants(worker.process.pid):
        with suppress(OSError), open(f"/proc/{pid}/cmdline") as file:
            found += [pid] * ("kforge.checking.check" in file.read().split("\0"))
    return found


def test_a_matrix_is_tuned_on_two_workers_although_one_is_killed(ws, start):
    pool = Pool(start, [], [])
    first, second = pool.workers
    chosen = 'pins = "pins.json", exec_properties = {"pool": "loopback"}'
    ws.write({"BUILD": ws.read("BUILD").replace('pins = "pins.json"', chosen)})
    with pool.tune(ws) as process:
        try:
            eventually(lambda: checks_on(first) and checks_on(second))
            second.signal(checks_on(second)[0], signal.SIGKILL)
            first.kill()
        finally:
            pool.gate.unlink()
        out, errors = process.communicate()
    assert process.returncode == 0, errors
    assert (ranking(json.loads(out)["tuning"]["//:fast"][0]), pinned(ws)) == (RANKING, {"WAY": 1})
    assert measured(ws) == {("Checking", THERE): 3, ("Timing", THERE): 4, ("Measuring", THERE): 1}

    blobs = [
        path.read_bytes() for path in pool.store.blobs().values() if path.stat().st_size < 9999
    ]
    assert [blob for blob in blobs if b"kforge-agent" in blob and b"loopback" in blob]

    # What the workers found does not serve this machine.
    _, ran = tune(ws, "--target", TARGET)
    assert (ran["Checking", HERE], ran["Timing", HERE]) == (3, 4)


@pytest.mark.skipif(not machine_facts()["caches"], reason="/sys does not show the CPU's caches")
def test_a_worker_of_another_kind_gives_no_timing(ws, start, monkeypatch):
    """It has the same instructions, so it may check. Each attempt has the worker copy a Python."""
    fewer = "from kforge.engine.execution.travel import remote; remote._ATTEMPTS = 3; "
    monkeypatch.setattr(workspace, "KFORGE", [*workspace.KFORGE[:-1], fewer + workspace.KFORGE[-1]])
    pool = Pool(start, [mount("/sys/devices/system/cpu", "/sys/devices/system/cpu")], [])
    with pool.tune(ws) as process:
        try:
            eventually(lambda: all(map(checks_on, pool.workers)))
            pool.workers[0].kill()
        finally:
            pool.gate.unlink()
        errors = process.communicate()[1]
    assert process.returncode == 1
    assert "not of the kind that this build began with" in errors and "differs in caches" in errors
    assert all(where == THERE for _, where in measured(ws))
    assert not [*ws.path.glob("kforge-bin/_fast/**/screening"), *ws.path.glob("pins.json")]


def test_a_build_with_nothing_to_do_asks_no_worker(ws, start):
    cluster = start(Casd, execute=True)
    ws.run("test", "//:cpu_test")
    words = "test", "//:cpu_test", f"--remote_executor={cluster.url}", "--remote_timeout=300"
    assert "Checking //:cpu (cpu) (remote)" in ws.run(*words).stderr
    cluster.kill()
    said = ws.run(*words, "--keep_going").stderr  # Another command, so not a mere replay.
    assert "PASSED (cached)" in said and "warning" not in said
