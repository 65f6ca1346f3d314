"""Stops builds beside a bystander, as the first process of a PID namespace. Prints who suffered.

A regression may signal every process that it can see, so this refuses to run anywhere else.
"""

import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

KFORGE = "from kforge.cli.main import main; main()"
STOPS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL]

# The build stops as a command gets its turn, and the command's edge lives to hear of it.
LATE_START = """
import contextlib, os, signal, subprocess, threading, time
from kforge.engine.execution.resources import Resources

@contextlib.contextmanager
def hold(*_, **__):
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    time.sleep(0.5)
    yield

Resources.hold = hold
subprocess.Popen.terminate = lambda _: None
leave = os._exit
os._exit = lambda code: (time.sleep(1.5), leave(code))
"""


def others():
    """The command line of every other living process, by id."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            found[int(folder.name)] = (folder / "cmdline").read_text().replace("\0", " ")
    return {pid: line for pid, line in found.items() if line and pid != 1}


def start(prelude=""):
    command = [sys.executable, "-c", prelude + KFORGE, "build", "-j8", "//..."]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)


def late_start():
    yield start(LATE_START)


def at_random(rounds):
    rng = random.Random(0)
    for _ in range(int(rounds)):
        build = start()
        build.stderr.readline()
        time.sleep(rng.uniform(0, 0.1))
        rng.choice([os.kill, os.killpg])(build.pid, rng.choice(STOPS))
        yield build


def start_sleepers(count):
    build = start()
    while sum(line.startswith("sleep 999") for line in others().values()) < int(count):
        time.sleep(0.01)
    return build


def with_sleepers(count):
    for number in STOPS:
        build = start_sleepers(count)
        build.send_signal(number)
        yield build


def with_the_warden(count):
    """As `pkill -9 -f kforge` does, but so that neither can act on the other's death."""
    build = start_sleepers(count)
    both = [pid for pid, line in others().items() if "import main" in line]
    assert len(both) == 2
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in both:
            os.kill(pid, number)
    yield build


def main(scene, *arguments):
    assert os.getpid() == 1, __doc__
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # even under nohup
    bystander = subprocess.Popen(["sleep", "3600"], start_new_session=True)
    left, printed = [], ""
    for build in globals()[scene](*arguments):
        printed += build.communicate(timeout=60)[1]
        deadline = time.monotonic() + 10
        while others().keys() - {bystander.pid} and time.monotonic() < deadline:
            time.sleep(0.01)
        left += [line for pid, line in others().items() if pid != bystander.pid]
    print(json.dumps({"bystander": bystander.pid in others(), "left": left, "printed": printed}))


main(*sys.argv[1:])
