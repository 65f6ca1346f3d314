"""A workspace on disk, driven through the command line as a user drives it."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
KFORGE = [sys.executable, "-c", "from kforge.cli.main import main; main()"]


class Workspace:
    def __init__(self, path, disk_cache=None):
        """Without `disk_cache` it uses the default one, which all tests share."""
        self.path = Path(path)
        self.disk_cache = disk_cache
        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / "WORKSPACE").touch()
        if disk_cache:
            self.write({".kforgerc": f"build '--disk_cache={disk_cache}'\n"})

    def write(self, files):
        for name, content in files.items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                content = textwrap.dedent(content).removeprefix("\n").encode()
            path.write_bytes(content)
            if content.startswith(b"#!"):
                path.chmod(0o755)
        return self

    def read(self, name):
        return (self.path / name).read_text()

    def start(self, *args, env=None, cwd="", **options):
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        return subprocess.Popen(
            [*KFORGE, *map(str, args)],
            cwd=self.path / cwd,
            env={**os.environ, **(env or {})},
            text=True,
            **(streams | options),
        )

    def run(self, *args, code=0, env=None, cwd="", timeout=900, **options):
        """Runs kforge, and fails the test unless it exits with `code` (None for any)."""
        with self.start(*args, env=env, cwd=cwd, **options) as process:
            try:
                out, err = process.communicate(timeout=timeout)
            finally:
                process.kill()
        assert code in (None, process.returncode), f"exit {process.returncode}\n{out}\n{err}"
        assert 'kforge/cli/main.py", line' not in err, err
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def json(self, command, *args, **options):
        return json.loads(self.run(command, "--json", *args, **options).stdout)

    def fetched(self, repository, target):
        """The folder of a repository that `target` needs, which a cached build does not fetch."""
        self.run("fetch", target)
        return (self.path / "kforge-out/external" / repository).resolve(strict=True)


def built(ws, *flags, **options):
    """How the actions of //... were settled, without the zeros."""
    actions = ws.json("build", "//...", *flags, **options)["actions"]
    return {way: count for way, count in actions.items() if count}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
