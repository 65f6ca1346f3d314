import pytest

from kforge.compiler import interface
from kforge.compiler.mlir import module
from kforge.compiler.schedule import schedule
from kforge.compiler.schedule.blocking import Blocking
from kforge.compiler.schedule.rounding import Rounding
from kforge.compiler.tl import modules
from kforge.compiler.tl.checker import Checker
from kforge.compiler.tl.parser import Parser


@pytest.fixture(scope="session")
def parser():
    return Parser()


@pytest.fixture
def compile_tl(parser, tmp_path, monkeypatch):
    """Compiles the function `f`, without starting a build. Gives its MLIR and the warnings."""
    monkeypatch.chdir(tmp_path)

    def run(
        text,
        signature="(x: f32[M, N]) -> (y: f32[M, N])",
        backend="cpu",
        params=(),
        fp="contract",
        features=(),
        precision="",
        **more,
    ):
        files = {"f.tl": text} | {f"{name}.tl": content for name, content in more.items()}
        for name, content in files.items():
            (tmp_path / name).write_bytes(content.encode())
        checker = Checker(modules.load_files(list(files), parser)["f.tl"], dict(params))
        kernel = checker.kernel(interface.of_op("f", signature, {}), list(files))
        choices = Blocking.of(dict(params), "f.tl"), Rounding(features, precision)
        mlir = module.emit(
            {"f": schedule(kernel, backend, checker.warnings, *choices)}, backend, fp
        )
        return mlir, "\n".join(checker.warnings)

    return run
