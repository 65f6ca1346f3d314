"""The emulator as users meet it: behind `kforge test` and `--config=emulate`."""

import shutil

import pytest
from workspace import ROOT, Workspace

# With a GPU these would run on it.
EMULATE = "--config=emulate"

LIBRARY = """
    #include <cstring>

    // Through global memory, where only the order of threads can show a missing barrier.
    __global__ void broadcast(int* cell, int* out, int writer, bool barrier) {
      if (threadIdx.x == writer) *cell = 7;
      if (barrier) __syncthreads();
      atomicAdd(out, *cell);
    }
    __global__ void overrun(int* out) { out[threadIdx.x] = 0; }
    __global__ void strange() { asm volatile("pmevent 1;"); }

    extern "C" int run(const char* mode) {
      auto is = [=](const char* name) { return strcmp(mode, name) == 0; };
      int *cells, sum;
      cudaMalloc(&cells, 8);
      cudaMemset(cells, 0, 8);
      if (is("overrun")) overrun<<<1, 3>>>(cells);
      if (is("strange")) strange<<<1, 1>>>();
      broadcast<<<1, 64>>>(cells, cells + 1, is("last_writes") ? 63 : 0, !strstr(mode, "writes"));
      cudaMemcpy(&sum, cells + 1, 4, cudaMemcpyDeviceToHost);
      return sum;
    }
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("library")).write(
        {
            "lib.cu": LIBRARY,
            "main.c": """
                #include <stdio.h>
                int run(const char* mode);
                int main(int argc, char** argv) {
                  int sum = run(argv[1]);
                  printf("sum %d\\n", sum);
                  return sum != 64 * 7;
                }
            """,
            "BUILD": """
                cuda_library(name = "lib", srcs = ["lib.cu"], archs = ["sm_80"])
                cc_binary(name = "main", srcs = ["main.c"], deps = [":lib"])
                [
                    cc_test(name = mode, srcs = ["main.c"], args = [mode], deps = [":lib"])
                    for mode in ["right", "first_writes", "last_writes", "overrun", "strange"]
                ]
            """,
        }
    )


def verdict(workspace, label, *flags, code):
    return workspace.json("test", label, *flags, code=code)["tests"][label]


def test_a_cc_test_over_a_cuda_library_needs_no_flag(library):
    if shutil.which("nvidia-smi"):
        pytest.skip("this machine may have a GPU, which the test would run on")
    result = verdict(library, "//:right", code=0)
    assert (result["status"], result["device"]) == ("passed", "emulated")


@pytest.mark.parametrize(
    ("name", "order"), [("first_writes", "reverse"), ("last_writes", "forward")]
)
def test_a_missing_barrier_that_shows_in_one_order_fails(library, name, order):
    result = library.run("test", EMULATE, f"//:{name}", code=3)
    assert f"emulated in {order} order" in result.stdout + result.stderr


def test_a_fault_fails_the_test_with_its_line(library):
    result = verdict(library, "//:overrun", EMULATE, code=3)
    assert (result["status"], result["device"]) == ("failed", "emulated")
    assert "lib.cu:9: out-of-bounds write" in result["reason"]


def test_an_unsupported_feature_skips_the_test_by_name(library):
    result = verdict(library, "//:strange", EMULATE, code=4)
    assert result["status"] == "skipped"
    assert "pmevent" in result["reason"]
    library.run("test", EMULATE, "--fail_on_skip", "//:strange", code=3)


def test_run_emulates(library):
    assert library.run("run", EMULATE, "//:main", "--", "right").stdout == "sum 448\n"
    stopped = library.run("run", EMULATE, "//:main", "--", "strange", code=77)
    assert "does not support the PTX instruction pmevent" in stopped.stderr


def test_sources_as_users_save_them(project):
    """A BOM, CRLF, an awkward name, C++20 for sm_90, and a source with no kernel."""
    source = """\ufefftemplate <class T> requires true __global__ void fill(T* x) { x[ARCH] = 0; }
        int main() { int* out; cudaMalloc(&out, 4); fill<<<1, 1>>>(out); }
    """
    arch = "#ifdef __CUDA_ARCH__\n#define ARCH __CUDA_ARCH__\n#else\n#define ARCH 0\n#endif\n"
    project.write(
        {
            "noyau é.cu": source.replace("\n", "\r\n").encode(),
            "host_only.cu": "int unused() { return 1; }",
            "arch.h": arch,
            "BUILD": """
                cuda_library(
                    name = "lib",
                    srcs = glob(["*.cu", "*.h"]),
                    archs = ["sm_90"],
                    copts = ["-std=c++20", "-include", "arch.h"],
                )
                cc_test(name = "test", deps = [":lib"])
            """,
        }
    )
    reason = verdict(project, "//:test", EMULATE, code=3)["reason"]
    assert "noyau é.cu:1: out-of-bounds write of 4 bytes at byte 3600" in reason


@pytest.fixture(scope="module")
def softmax(tmp_path_factory):
    """Runs the sample's CUDA test after one edit of its source."""
    folder = tmp_path_factory.mktemp("softmax")
    shutil.copytree(ROOT / "examples/sample/softmax", folder / "softmax")
    workspace = Workspace(folder)
    original = workspace.read("softmax/softmax.cu")

    def check(old, new, code):
        assert old in original
        workspace.write({"softmax/softmax.cu": original.replace(old, new).encode()})
        return verdict(workspace, "//softmax:cuda_test", EMULATE, code=code)

    return check


def test_the_sample_kernel_passes(softmax):
    result = softmax("__syncthreads();", "__syncthreads();", code=0)
    assert (result["status"], result["device"]) == ("passed", "emulated")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("__syncthreads();", "", ["missing barrier", "softmax.cu:9", "softmax.cu:7"]),
        ("c < cols; c += blockDim.x) out", "c <= cols; c += blockDim.x) out", ["softmax.cu:20"]),
    ],
    ids=["no barrier", "one column too far"],
)
def test_the_sample_kernel_fails_once_broken(softmax, old, new, words):
    reason = softmax(old, new, code=3)["reason"]
    assert all(word in reason for word in words), reason


def test_a_kernel_with_unknown_ptx_is_skipped(softmax):
    result = softmax("__syncthreads();", '__syncthreads(); asm volatile("pmevent 1;");', code=4)
    assert result["status"] == "skipped"
    assert "pmevent" in result["reason"]
