"""Tensor-core kernels under the check, and the comparison with a GPU's own instructions."""

import subprocess
from pathlib import Path

import pytest
from workspace import Workspace

GEMMS = Path(__file__).parent / "programs/gemms.h"
INSTRUCTIONS = "@kforge//kforge/emulator/instructions:test"

BUILD = """
    load("@kforge//rules:defs.bzl", "kernel", "op")

    [
        op(
            name = "gemm_" + type,
            signature = "(a: %s[M, K], b: %s[N, K]) -> (c: f32[M, N])" % (type, type),
            oracle = "oracles.py",
            where = ["M <= 70", "N <= 40", "K <= 4096"],
            shapes = [{"M": 4, "N": 8, "K": 4096}],
        )
        for type in ["f16", "bf16", "f8e4m3"]
    ]

    [
        kernel(
            name = name,
            op = ":gemm_" + type,
            srcs = ["gemms.cu", "gemms.h"],
            archs = [arch],
            precision = precision,
            call = "Launch(%s, a, b, c, M, N, K, stream)" % launch,
        )
        for name, type, arch, precision, launch in [
            ("wmma", "f16", "sm_80", "", "WmmaGemm, 32, 32, 128, kNone"),
            ("wgmma", "f16", "sm_90a", "", "WgmmaGemm, 64, 16, 128, kNone"),
            ("fp8", "f8e4m3", "sm_89", "f8e4m3", "MmaGemm, 32, 8, 64, kNone"),
            ("fp8_undeclared", "f8e4m3", "sm_89", "", "MmaGemm, 32, 8, 64, kNone"),
            ("fp8_tile_lost", "f8e4m3", "sm_89", "f8e4m3", "MmaGemm, 32, 8, 64, kLateTileLost"),
            ("term_lost", "bf16", "sm_80", "", "MmaGemm, 32, 8, 64, kLateTermLost"),
        ]
    ]

    kernel(
        name = "fp8_widened",
        op = ":gemm_f8e4m3",
        srcs = ["gemms.cu", "gemms.h"],
        where = ["M <= 2", "N <= 2", "K in (64, 128)"],
        domain = {"a": [-2, 2], "b": [-2, 2]},
        call = "Launch(WidenedGemm, 1, 1, 32, kNone, a, b, c, M, N, K, stream)",
    )

    op(name = "total", signature = "(x: f32[8]) -> (y: f32)", oracle = "oracles.py")
    [
        kernel(
            name = name,
            op = ":total",
            srcs = ["overlap.cu"],
            archs = ["sm_90"],
            scratch = {"sum": "f32[1]"},
            call = "Overlap(x, sum, y, %s, stream)" % waits,
        )
        for name, waits in [("waits", "true"), ("hurries", "false")]
    ]
    op(
        name = "relay",
        signature = "(x: f32[4]) -> (y: f32[4])",
        oracle = "oracles.py",
        where = ["aligned(y, 16)"],
    )
    [
        kernel(
            name = name,
            op = ":relay",
            srcs = ["relay.cu", "bulk.h", "mbarriers.h"],
            archs = ["sm_90"],
            scratch = {"middle": "f32[4]"},
            call = "Relay<<<1, 33, 0, stream>>>(x, middle, y, %d)" % flaw,
        )
        for flaw, name in enumerate(["relay_fenced", "relay_load", "relay_store", "relay_relaxed"])
    ]
    kernel(
        name = "shuffle",
        op = ":total",
        srcs = ["total.cu"],
        call = "Total<<<1, 8, 0, stream>>>(x, y)",
    )
"""


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("tensor_cores")).write(
        {
            "BUILD": BUILD,
            "oracles.py": """
                def gemm_f16(a, b):
                    return a @ b.T

                gemm_bf16 = gemm_f8e4m3 = gemm_f16

                def relay(x):
                    return x

                def total(x):
                    return x.sum()
            """,
            "gemms.h": GEMMS.read_bytes(),
            "gemms.cu": """
                #include "gemms.h"

                // It makes no product of fp8, and keeps sums in half.
                __global__ void WidenedGemm(Problem<__nv_fp8_e4m3> p) {
                  using namespace nvcuda::wmma;
                  fragment<matrix_a, 16, 16, 16, half, row_major> x;
                  fragment<matrix_b, 16, 16, 16, half, col_major> y;
                  fragment<accumulator, 16, 16, 16, half> sums;
                  const int row = p.first_row(1), column = p.first_column(1, 1);
                  fill_fragment(sums, 0);
                  for (int k = 0; k < p.k; ++k) {
                    fill_fragment(x, float(p.A(row, k)) / 4);
                    fill_fragment(y, float(p.B(column, k)) / 4);
                    mma_sync(sums, x, y, sums);
                  }
                  if (!threadIdx.x) p.Put(row, column, sums.x[0]);
                }

                template <class T>
                void Launch(void (*kernel)(Problem<T>), int rows, int columns, int threads,
                            Mistake mistake, T* a, T* b, float* c, int m, int n, int k,
                            cudaStream_t stream) {
                  const Problem<T> problem = {a, b, c, m, n, k, mistake};
                  const int blocks = problem.Blocks(rows, columns);
                  if (blocks) kernel<<<blocks, threads, 0, stream>>>(problem);
                }
            """,
            "overlap.cu": """\
                __global__ void First(const float* x, float* sum) {
                  cudaTriggerProgrammaticLaunchCompletion();
                  *sum = x[0] + x[1] + x[2] + x[3];
                }
                __global__ void Second(const float* x, const float* sum, float* y, bool waits) {
                  const float rest = x[4] + x[5] + x[6] + x[7];
                  if (waits) cudaGridDependencySynchronize();
                  *y = *sum + rest;
                }
                void Overlap(float* x, float* sum, float* y, bool waits, cudaStream_t stream) {
                  First<<<1, 1, 0, stream>>>(x, sum);
                  cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
                  early.val.programmaticStreamSerializationAllowed = 1;
                  const cudaLaunchConfig_t config = {1, 1, 0, stream, &early, 1};
                  cudaLaunchKernelEx(&config, Second, x, sum, y, waits);
                }
            """,
            **{name: GEMMS.with_name(name).read_bytes() for name in ("bulk.h", "mbarriers.h")},
            "relay.cu": """\
                #include "bulk.h"
                __global__ void Relay(const float* x, float* middle, float* y, int flaw) {
                  __shared__ float4 tile;
                  __shared__ uint64_t written, loaded;
                  InitForAll(&written, 1), InitForAll(&loaded, 1);
                  if (threadIdx.x == 32) {
                    for (int i = 0; i < 4; ++i) middle[i] = x[i];
                    if (flaw == 2) PTX("fence.proxy.async.global;");
                    for (int i = 0; i < 4; ++i) y[i] = 0;
                    if (flaw == 0 || flaw == 3) PTX("fence.proxy.async.global;");
                    PTX("fence.proxy.async.shared::cta;");
                    if (flaw == 3) PTX("fence.release.sync_restrict::shared::cta.cluster;");
                    if (flaw != 3) __threadfence_block();
                    PTX("mbarrier.arrive.relaxed.cta.shared.b64 _, [%0];", "r"(Shared(&written)));
                  } else if (threadIdx.x == 0) {
                    Await(&written, 0);
                    Expect(&loaded, 16), Load(&tile, middle, 16, &loaded), Await(&loaded, 0);
                    Store(y, &tile, 16), Commit(), AwaitStores();
                  }
                }
            """,
            "total.cu": """\
                __global__ void Total(const float* x, float* y) {
                  float sum = x[threadIdx.x];
                  for (int step = 8; step; step /= 2) sum += __shfl_down_sync(0xff, sum, step);
                  if (threadIdx.x == 0) *y = sum;
                }
            """,
        }
    )


def verdict(workspace, name, code):
    label = f"//:{name}_test"
    return workspace.json("test", "--config=emulate", label, code=code)["tests"][label]


@pytest.mark.parametrize("name", ["wmma", "wgmma", "fp8"])
def test_long_truncated_sums_pass(workspace, name):
    assert verdict(workspace, name, 0)["status"] == "passed"


@pytest.mark.parametrize("name", ["term_lost", "fp8_undeclared", "fp8_tile_lost", "fp8_widened"])
def test_no_more_than_truncation_is_allowed_for(workspace, name):
    assert "c is wrong" in verdict(workspace, name, 3)["reason"]


def test_a_wrong_result_names_a_shuffle_from_outside_its_mask(workspace):
    reason = verdict(workspace, "shuffle", 3)["reason"]
    assert "total.cu:3: lane 0 shuffles from lane 8, which is outside the mask 0x000000ff" in reason


def test_a_launch_that_may_start_early_must_wait_for_what_it_reads(workspace):
    assert verdict(workspace, "waits", 0)["status"] == "passed"
    assert "overlap.cu:8: missing griddepcontrol.wait" in verdict(workspace, "hurries", 3)["reason"]


def test_global_data_needs_a_proxy_fence_before_a_bulk_copy(workspace):
    assert verdict(workspace, "relay_fenced", 0)["status"] == "passed"
    for name, line in [("relay_load", 7), ("relay_store", 9)]:
        wanted = f"wrote at relay.cu:{line}, and no fence.proxy.async.global lies between"
        assert wanted in verdict(workspace, name, 3)["reason"]


def test_a_fence_for_shared_memory_releases_no_global_data(workspace):
    assert "data race" in verdict(workspace, "relay_relaxed", 3)["reason"]


def test_the_comparison_with_a_gpu_builds_is_skipped_without_one_and_can_fail(workspace):
    report = workspace.json("test", "--cuda_archs=sm_90", INSTRUCTIONS, code=None)
    result = report["tests"][INSTRUCTIONS]
    if result["device"] != "emulated":
        assert result["status"] != "failed"
        return
    assert result["status"] == "skipped"
    assert "no GPU" in result["reason"]

    (program,) = (workspace.path / "kforge-bin").glob("**/instructions/test.emulated")
    results = program.with_name("sm_90.txt")

    def against(path):
        return subprocess.run(
            [program, "--against", path], capture_output=True, text=True, check=False
        )

    assert against(results).returncode == 0
    before, line, after = results.read_text().partition("\nwgmma_types 77 ")
    (workspace.path / "other.txt").write_text(
        f"{before}{line}{int(after[:8], 16) ^ 1:08x}{after[8:]}"
    )
    other = against(workspace.path / "other.txt")
    assert other.returncode == 1
    assert "wgmma_types: thread 77, word 0" in other.stdout
