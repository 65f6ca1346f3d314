"""Makes kforgew's virtual environment: bootstrap.py PINS FOLDER. Standard library only."""

import compileall
import fcntl
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
COMMAND = """#!/bin/sh
exec "${0%/*}/python" -I -c 'from kforge.cli.main import main; raise SystemExit(main())' "$@"
"""


class BootstrapError(Exception):
    pass


def site_packages(folder: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))


def install(pins: Path, folder: Path, lock: int, *, afresh: bool) -> None:
    def run(*arguments: str, failure: str) -> None:
        # The child shares the lock, so an install that outlives this process still excludes others.
        command = [str(folder / "bin/python"), "-I", *arguments]
        child = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, pass_fds=[lock]
        )
        if child.returncode != 0:
            raise BootstrapError(f"{failure}\n{child.stderr.strip()}")

    if afresh:
        for entry in folder.iterdir():
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            elif entry.name != "lock":
                entry.unlink()
        venv.create(folder, symlinks=True)
        run("-m", "ensurepip", failure="this Python has no pip\n  fix: install python3-venv")
    run(
        *("-m", "pip", "install", "--no-input", "--no-compile", "--disable-pip-version-check"),
        *("-r", str(pins)),
        failure=f"cannot install {pins}\n  fix: check the network, then run again",
    )
    site = site_packages(folder)
    # Actions cannot write bytecode here. pip would use one core, and compile the packages' tests.
    compileall.compile_dir(
        site, rx=re.compile(re.escape(str(site)) + ".*/tests/"), quiet=2, workers=0
    )
    # Relative, so that the checkout may move.
    (site / "kforge.pth").write_text(os.path.relpath(CHECKOUT, site.resolve()) + "\n")
    # setuptools' hook would run at every start.
    (site / "distutils-precedence.pth").unlink(missing_ok=True)
    (folder / "bin/kforge").write_text(COMMAND)
    (folder / "bin/kforge").chmod(0o755)


def ensure(pins: Path, folder: Path) -> None:
    """The copy of the pins is removed first and written last: it marks a complete environment."""
    wanted, marker = pins.read_bytes(), folder / "installed.txt"
    folder.mkdir(exist_ok=True)
    if any(folder.iterdir()) and not (folder / "lock").exists():  # installing would empty it
        raise BootstrapError(f"{folder} holds files that kforgew did not make\n  fix: move it away")
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        is_complete = marker.exists() and (folder / "bin/python").exists()
        if is_complete and marker.read_bytes() == wanted:
            return
        only_adds = (
            is_complete
            and site_packages(folder).exists()  # It is of this Python's version.
            and set(marker.read_bytes().splitlines()) <= set(wanted.splitlines())
        )
        print(f"Installing kforge's Python dependencies in {folder} (once)", flush=True)
        marker.unlink(missing_ok=True)
        install(pins, folder, lock.fileno(), afresh=not only_adds)
        marker.write_bytes(wanted)


def main() -> int:
    try:
        ensure(Path(sys.argv[1]), Path(sys.argv[2]))
    except (BootstrapError, OSError) as error:
        print(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        return 8
    return 0


if __name__ == "__main__":
    sys.exit(main())
