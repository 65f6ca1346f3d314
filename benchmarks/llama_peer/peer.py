"""llama.cpp, built for this CPU from llama-cpp-python's source."""

from pathlib import Path

import archspec.cpu
import ninja
from harness import peers
from harness.programs import run
from harness.report import CORES

PACKAGE = "llama-cpp-python==0.3.38"
_SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
_HERE = Path(__file__).parent
_LEFT_OUT = ("COMMON", "TESTS", "TOOLS", "EXAMPLES", "SERVER", "APP")
_OPTIONS = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", "-DGGML_CCACHE=OFF"]
_OPTIONS += [f"-DLLAMA_BUILD_{part}=OFF" for part in _LEFT_OUT]


class Peer:
    def __init__(self, folder: Path) -> None:
        """Compiles the programs in `folder`. The first time, llama.cpp takes four minutes more."""
        self._folder = folder
        source = peers.from_source(PACKAGE, _SHA256) / "vendor/llama.cpp"

        def build(to: Path) -> None:
            generator = ["-GNinja", f"-DCMAKE_MAKE_PROGRAM={ninja.BIN_DIR}/ninja"]
            run(["cmake", "-S", source, "-B", to, *generator, *_OPTIONS])
            run([f"{ninja.BIN_DIR}/ninja", "-C", to, f"-j{CORES}", "llama"])

        libraries = (
            peers.once(["llama.cpp", _SHA256, archspec.cpu.host().name, *_OPTIONS], build) / "bin"
        )
        flags = ["-O2", f"-I{source}/include", f"-I{source}/ggml/include"]
        flags += [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lllama"]
        for name in ("generate", "logits", "quantize"):
            run(["cc", _HERE / f"{name}.c", *flags, "-o", self.program(name)])
        flags = ["-O3", "-march=native", "-fopenmp", "-lm"]
        run(["cc", _HERE / "bandwidth.c", *flags, "-o", self.program("bandwidth")])

    def program(self, name: str) -> Path:
        """What was made of NAME.c."""
        return self._folder / name

    def weights(self, checkpoint: Path, format: str) -> Path:
        """The checkpoint as GGUF. kforge names a checkpoint's folder by its content."""
        script, name = _HERE / "convert.py", "model.gguf"

        def convert(to: Path) -> None:
            if format == "bf16":
                run([peers.from_pip("gguf==0.19.0"), script, checkpoint, to / name])
            else:
                run([self.program("quantize"), self.weights(checkpoint, "bf16"), to / name, format])

        recipe = [f"weights-{format}", str(checkpoint), script.read_text(), _SHA256]
        recipe += [(_HERE / "quantize.c").read_text()] * (format != "bf16")
        return peers.once(recipe, convert) / name
