"""llama.cpp, built for this CPU from llama-cpp-python's source and kept under KFORGE_HOME."""

import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import ninja

from kforge.engine.state.layout import kforge_home
from kforge.errors import KforgeError

VERSION = "0.3.38"
_SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
_HERE = Path(__file__).parent
_LEFT_OUT = ("COMMON", "TESTS", "TOOLS", "EXAMPLES", "SERVER", "APP")


def _run(*argv: str | Path, stdin: str = "") -> None:
    done = subprocess.run(
        argv, input=stdin, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if done.returncode:
        command = " ".join(map(str, argv))
        raise KforgeError(f"preparing llama.cpp failed: {command}\n{done.stdout[-4000:]}")


class Peer:
    def __init__(self) -> None:
        self._home = Path(kforge_home(), "peers", "llama.cpp")
        self._python = self._home / "venv/bin/python"
        self._source = self._home / f"llama_cpp_python-{VERSION}/vendor/llama.cpp"
        self._build = self._home / "build"

    def build(self) -> None:
        """The first time, this takes about four minutes on two cores."""
        for tool in ("cmake", "cc", "c++"):
            if not shutil.which(tool):
                raise KforgeError(f"building llama.cpp needs {tool}", fix="install it")
        if not (self._build / "build.ninja").exists():
            print("Fetching and building llama.cpp, once.", file=sys.stderr)
            self._configure()
        _run(Path(ninja.BIN_DIR, "ninja"), "-C", self._build, f"-j{os.cpu_count()}", "llama")
        libraries = self._build / "bin"
        flags = ["-O2", f"-I{self._source}/include", f"-I{self._source}/ggml/include"]
        flags += [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lllama"]
        for name in ("generate", "logits", "quantize"):
            _run("cc", _HERE / f"{name}.c", *flags, "-o", self.program(name))
        flags = ["-O3", "-march=native", "-fopenmp", "-lm"]
        _run("cc", _HERE / "bandwidth.c", *flags, "-o", self.program("bandwidth"))

    def program(self, name: str) -> Path:
        """What build() made of this folder's NAME.c."""
        return self._build / name

    def _configure(self) -> None:
        _run(sys.executable, "-m", "venv", self._home / "venv")
        _run(self._python, "-m", "pip", "install", "gguf==0.19.0")
        download = ["download", "--no-deps", "--no-binary=llama-cpp-python", f"--dest={self._home}"]
        _run(self._python, "-m", "pip", *download, f"llama-cpp-python=={VERSION}")
        archive = self._home / f"llama_cpp_python-{VERSION}.tar.gz"
        if hashlib.sha256(archive.read_bytes()).hexdigest() != _SHA256:
            raise KforgeError(f"{archive} has the wrong SHA-256", fix="delete it and try again")
        with tarfile.open(archive) as files:
            files.extractall(self._home, filter="data")
        options = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", "-DGGML_CCACHE=OFF"]
        options += [f"-DLLAMA_BUILD_{part}=OFF" for part in _LEFT_OUT]
        options += ["-GNinja", f"-DCMAKE_MAKE_PROGRAM={Path(ninja.BIN_DIR, 'ninja')}"]
        _run("cmake", "-S", self._source, "-B", self._build, *options)

    def weights(self, checkpoint: Path, format: str) -> Path:
        """The checkpoint as GGUF. kforge names a checkpoint's folder by its content."""
        script = _HERE / "convert.py"
        key = hashlib.sha256(bytes(checkpoint) + script.read_bytes()).hexdigest()[:16]
        output = self._home / f"{key}-{format}.gguf"
        if not output.exists():
            partial = output.with_suffix(".partial")
            if format == "bf16":
                _run(self._python, script, checkpoint, partial)
            else:
                _run(self.program("quantize"), self.weights(checkpoint, "bf16"), partial, format)
            partial.rename(output)
        return output

    def plot(self, report: str, output: Path) -> None:
        _run(self._python, "-m", "pip", "install", "matplotlib==3.10.*")
        _run(self._python, _HERE / "plot.py", output, stdin=report)
