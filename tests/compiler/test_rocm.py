"""The compile-only backend for AMD GPUs."""

import pytest
from compiler.examples import examples
from elftools.elf.elffile import ELFFile
from workspace import ROOT, Workspace

# EF_AMDGPU_MACH, the low byte of the ELF header's flags.
MACHINES = {"gfx90a": 0x3F, "gfx942": 0x4C}

CALLS_OUT = """
module attributes {gpu.container_module} {
  gpu.module @code {
    llvm.func @nowhere()
    gpu.func @run() kernel {
      llvm.call @nowhere() : () -> ()
      gpu.return
    }
  }
  func.func @matvec(%w: memref<?x?xf32>, %x: memref<?xf32>, %y: memref<?xf32>) {
    %one = arith.constant 1 : index
    gpu.launch_func @code::@run blocks in (%one, %one, %one) threads in (%one, %one, %one)
    return
  }
}
"""


@pytest.fixture(scope="module")
def rocm(tmp_path_factory):
    (documented,) = examples("rocm.md", "python")
    return Workspace(tmp_path_factory.mktemp("rocm")).write(
        {
            "softmax.tl": (ROOT / "kernels/softmax/softmax.tl").read_text(),
            "matvec.mlir": examples("mlir.md", "mlir")[0],
            "calls_out.mlir": CALLS_OUT,
            "matvec.py": "def matvec(w, x):\n    return w @ x\n",
            "matvec.cu": "",
            "BUILD": f"""
load("@kforge//rules:defs.bzl", "kernel", "kernel_library", "op")

alias(name = "softmax", actual = "@kforge//kernels/softmax")
op(name = "matvec", signature = "(w: W[O, I], x: f32[I]) -> (y: f32[O])", oracle = "matvec.py",
   types = {{"W": ["f32", "f16"]}}, shapes = [{{"O": 4, "I": 5}}])

{documented}
common = dict(op = ":matvec", backend = "rocm", types = {{"W": ["f32"]}})
kernel(name = "linalg", srcs = ["matvec.mlir"], **common)
kernel(name = "undefined", srcs = ["calls_out.mlir"], archs = ["gfx942"],
       pipeline = "@kforge//toolchains/mlir:tl_rocm", **common)
kernel(name = "nvidia", srcs = ["matvec.mlir"], archs = ["sm_90"], **common)
kernel(name = "source", srcs = ["matvec.cu"], **common)
kernel(name = "picky", srcs = ["matvec.mlir"], where = ["I % 4 == 0"], **common)
kernel_library(name = "shipped", kernels = [":amd"], targets = ["sm_90"])
""",
        }
    )


@pytest.mark.parametrize(("name", "stem"), [("amd", "amd"), ("linalg", "linalg.f32")])
def test_code_objects_have_kernels_and_no_undefined_symbol(rocm, name, stem):
    files = rocm.json("build", f"//:{name}")["targets"][f"//:{name}"]["files"]
    assert files == [f"kforge-bin/{stem}.{arch}.hsaco" for arch in MACHINES]
    for file, machine in zip(files, MACHINES.values(), strict=True):
        with (rocm.path / file).open("rb") as stream:
            elf = ELFFile(stream)
            assert (elf["e_machine"], elf["e_type"]) == ("EM_AMDGPU", "ET_DYN")
            assert elf["e_flags"] & 0xFF == machine
            symbols = [s for s in elf.get_section_by_name(".dynsym").iter_symbols() if s.name]
        assert any(symbol.name.endswith("_kernel.kd") for symbol in symbols)
        assert not [symbol.name for symbol in symbols if symbol["st_shndx"] == "SHN_UNDEF"]


def test_its_test_is_skipped(rocm):
    test = rocm.json("test", "//:amd_test", code=4)["tests"]["//:amd_test"]
    assert test["status"] == "skipped"
    assert "compile-only" in test["reason"]
    rocm.run("test", "//:amd_test", "--fail_on_skip", code=3)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("undefined_test", "undefined symbol: nowhere"),
        ("nvidia", "fix: use gfx90a or gfx942"),
        ("source", "one .mlir file, or any number of .tl files"),
        ("picky", "has no use for where"),
        ("shipped", "compile-only, so its kernels have no entry point"),
    ],
)
def test_mistakes_fail_the_build(rocm, target, message):
    assert message in rocm.run("build", f"//:{target}", code=1).stderr
