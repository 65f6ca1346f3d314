// archs: sm_90a
// Tensor cores. Layouts are spelled out here as the PTX manual gives them, not as the emulator
// does.
#include "cases.h"
#include "gemms.h"

// Small whole numbers, whose products and sums every type holds exactly.
__host__ __device__ int A(int row, int k) { return (row * 5 + k * 3 + row * k) % 7 - 3; }
__host__ __device__ int B(int k, int column) { return (k * 2 + column * 7 + k * column) % 5 - 2; }
__host__ __device__ int C(int row, int column) { return row * 3 - column; }

__host__ __device__ int D(int row, int column, int depth) {
  int sum = C(row, column);
  for (int k = 0; k < depth; ++k) sum += A(row, k) * B(k, column);
  return sum;
}

// One register: as many elements as fit, from `first` on.
template <class T, class Value>
__device__ uint32_t Packed(int first, Value value) {
  T parts[4 / sizeof(T)];
  for (int n = 0; n < 4 / sizeof(T); ++n) parts[n] = T(float(value(first + n)));
  uint32_t whole;
  memcpy(&whole, parts, 4);
  return whole;
}

// m16n8 with four registers of A and two of B.
template <class T, class Sum, class Multiply>
__device__ void CheckProduct(int lane, Multiply multiply) {
  constexpr int kRun = 4 / sizeof(T);
  const int group = lane / 4, k = lane % 4 * kRun, column = lane % 4 * 2;
  const auto upper = [=](int k) { return A(group, k); };
  const auto lower = [=](int k) { return A(group + 8, k); };
  const auto right = [=](int k) { return B(k, group); };
  const uint32_t a[] = {Packed<T>(k, upper), Packed<T>(k, lower), Packed<T>(k + 4 * kRun, upper),
                        Packed<T>(k + 4 * kRun, lower)};
  const uint32_t b[] = {Packed<T>(k, right), Packed<T>(k + 4 * kRun, right)};
  Sum d[4];
  for (int n = 0; n < 4; ++n) d[n] = C(group + n / 2 * 8, column + n % 2);
  multiply(d, a, b);
  for (int n = 0; n < 4; ++n) EXPECT(d[n] == D(group + n / 2 * 8, column + n % 2, 8 * kRun));
}

#define CHECK_PRODUCT(T, Sum, constraint, form) \
  CheckProduct<T, Sum>(t % 32, [](auto d, auto a, auto b) { MMA(form, constraint, d, a, b); })

CASE(products) {
  InBlock(
      64, THREADS(t) {
        CHECK_PRODUCT(half, float, "+f", "m16n8k16.row.col.f32.f16.f16.f32");
        CHECK_PRODUCT(nv_bfloat16, float, "+f", "m16n8k16.row.col.f32.bf16.bf16.f32");
        CHECK_PRODUCT(float, float, "+f", "m16n8k8.row.col.f32.tf32.tf32.f32");
        CHECK_PRODUCT(__nv_fp8_e4m3, float, "+f", "m16n8k32.row.col.f32.e4m3.e4m3.f32");
        CHECK_PRODUCT(__nv_fp8_e5m2, float, "+f", "m16n8k32.row.col.f32.e5m2.e5m2.f32");
        CHECK_PRODUCT(int8_t, int, "+r", "m16n8k32.row.col.s32.s8.s8.s32");
      });
}

CASE(ldmatrix) {
  InBlock(
      32, THREADS(t) {
        __shared__ alignas(16) uint16_t rows[32][8];
        for (int n = 0; n < 8; ++n) rows[t][n] = t * 8 + n;
        __syncwarp();
        uint32_t x[4];
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                     : "r"(Shared(rows[t])));
        for (int n = 0; n < 4; ++n) EXPECT(x[n] == (64 * n + 2 * t) * 0x10001 + 0x10000);
        // The addresses of the last 16 lanes are not used.
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.b16 {%0,%1}, [%2];"
                     : "=r"(x[0]), "=r"(x[1])
                     : "l"(t < 16 ? rows[t] : nullptr));
        for (int n = 0; n < 2; ++n) {
          EXPECT(x[n] == (64 * n + t % 4 * 16 + t / 4) * 0x10001 + 0x80000);
        }
        asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(x[0]));
        EXPECT(x[0] == 2 * t * 0x10001 + 0x10000);
      });
}

CASE(a_lane_that_has_exited) {
  InBlock(
      32, THREADS(t) {
        float d[4] = {};
        const uint32_t a[4] = {};
        if (t == 7) return;
        MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f", d, a, a);  // fault: lane 7 has exited
      });
}

// The four GEMMs.

// How many elements of a product with ragged edges are wrong.
template <class T>
int Wrong(void (*kernel)(Problem<T>), int rows, int columns, int threads, Mistake mistake) {
  constexpr int kM = 70, kN = 37, kK = 150;
  const Problem<T> problem = {
      OnDevice<T>(kM * kK, [](int i) { return T(float(A(i / kK, i % kK))); }),
      OnDevice<T>(kN * kK, [](int i) { return T(float(B(i % kK, i / kK))); }),
      OnDevice<float>(kM * kN),
      kM,
      kN,
      kK,
      mistake};
  kernel<<<problem.Blocks(rows, columns), threads>>>(problem);
  int wrong = 0;
  for (int i = 0; i < kM * kN; ++i) {
    wrong += Fetch(problem.c + i) != D(i / kN, i % kN, kK) - C(i / kN, i % kN);
  }
  return wrong;
}

int Wmma(Mistake mistake) { return Wrong(WmmaGemm, 32, 32, 128, mistake); }
int Mma(Mistake mistake) { return Wrong(MmaGemm<nv_bfloat16>, 32, 8, 64, mistake); }
int Fp8(Mistake mistake) { return Wrong(MmaGemm<__nv_fp8_e4m3>, 32, 8, 64, mistake); }
int Wgmma(Mistake mistake) { return Wrong(WgmmaGemm, 64, 16, 128, mistake); }

CASE(right_gemms) { EXPECT(!Wmma(kNone) && !Mma(kNone) && !Fp8(kNone) && !Wgmma(kNone)); }

CASE(mistakes_that_show_in_the_result) {
  EXPECT(Mma(kSwappedRegisters) && Fp8(kWrongEncoding) && Wgmma(kWrongSwizzle));
}

CASE(wmma_without_its_first_barrier) {
  // fault: missing barrier
  Wmma(kNoBarrierAfterLoads);
}

CASE(wmma_without_its_second_barrier) {
  // fault: missing barrier
  Wmma(kNoBarrierAfterProducts);
}

CASE(wmma_with_an_idle_lane) {
  // fault: but lane 5 waits at gemms.h
  Wmma(kIdleLane);
}

CASE(wmma_with_odd_padding) {
  // fault: its leading dimension, 20, is not a multiple of 8
  Wmma(kOddPadding);
}

CASE(mma_without_its_first_barrier) {
  // fault: missing barrier
  Mma(kNoBarrierAfterLoads);
}

CASE(mma_with_odd_padding) {
  // fault: misaligned read of 16 bytes
  Mma(kOddPadding);
}

CASE(fp8_without_its_second_barrier) {
  // fault: missing barrier
  Fp8(kNoBarrierAfterProducts);
}

CASE(wgmma_without_its_barrier) {
  // fault: missing barrier
  Wgmma(kNoBarrierAfterLoads);
}

CASE(wgmma_without_its_proxy_fence) {
  // fault: no fence.proxy.async lies between them
  Wgmma(kNoProxyFence);
}

CASE(wgmma_without_its_fence) {
  // fault: missing wgmma.fence before the first
  Wgmma(kNoFence);
}

CASE(wgmma_without_its_commit) {
  // fault: missing wait
  Wgmma(kNoCommit);
}

CASE(wgmma_without_its_wait) {
  // fault: missing wait
  Wgmma(kNoWait);
}

CASE(wgmma_with_an_early_refill) {
  // fault: which an asynchronous operation read
  Wgmma(kEarlyRefill);
}

// wmma.

namespace wmma = nvcuda::wmma;

template <int M, int N, int K, class T, class Sum, class Order, class Stored = T>
__device__ void CheckWmma(int t) {
  __shared__ Stored a[M * K], b[K * N];
  __shared__ Sum c[M * N];
  constexpr bool kByRows = std::is_same_v<Order, wmma::row_major>;
  const auto at = [](int row, int column, int rows, int columns) {
    return kByRows ? row * columns + column : column * rows + row;
  };
  for (int i = t; i < M * K; i += 32) a[at(i / K, i % K, M, K)] = float(A(i / K, i % K));
  for (int i = t; i < K * N; i += 32) b[at(i / N, i % N, K, N)] = float(B(i / N, i % N));
  for (int i = t; i < M * N; i += 32) c[i] = float(C(i / N, i % N));
  __syncwarp();
  wmma::fragment<wmma::matrix_a, M, N, K, T, Order> x;
  wmma::fragment<wmma::matrix_b, M, N, K, T, Order> y;
  wmma::fragment<wmma::accumulator, M, N, K, Sum> sums;
  wmma::load_matrix_sync(x, a, kByRows ? K : M);
  wmma::load_matrix_sync(y, b, kByRows ? N : K);
  wmma::load_matrix_sync(sums, c, N, wmma::mem_row_major);
  for (int i = 0; i < x.num_elements; ++i) x.x[i] = -float(x.x[i]);
  for (int i = 0; i < sums.num_elements; ++i) sums.x[i] = -float(sums.x[i]);
  wmma::mma_sync(sums, x, y, sums);
  wmma::store_matrix_sync(c, sums, M, wmma::mem_col_major);
  __syncwarp();
  for (int i = t; i < M * N; i += 32) EXPECT(float(c[i]) == -D(i % M, i / M, K));
}

CASE(wmma_shapes_and_types) {
  InBlock(
      32, THREADS(t) {
        CheckWmma<16, 16, 16, half, half, wmma::row_major>(t);
        CheckWmma<32, 8, 16, half, float, wmma::row_major>(t);
        CheckWmma<8, 32, 16, nv_bfloat16, float, wmma::col_major>(t);
        CheckWmma<16, 16, 16, signed char, int, wmma::col_major>(t);
        CheckWmma<16, 16, 8, wmma::precision::tf32, float, wmma::row_major, float>(t);
        CheckWmma<8, 8, 4, double, double, wmma::col_major>(t);
      });
}

using Tile = wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major>;

CASE(misaligned_fragment) {
  half* a = OnDevice<half>(1024);
  InBlock(
      32, THREADS(t) {
        Tile tile;
        wmma::load_matrix_sync(tile, a + 4, 16);  // fault: starts 8 bytes after a multiple of 32
      });
}

CASE(lanes_that_disagree_on_a_pointer) {
  half* a = OnDevice<half>(1024);
  InBlock(
      32, THREADS(t) {
        Tile tile;
        wmma::load_matrix_sync(tile, a + t / 16 * 256, 16);  // fault: lanes 0 and 16 disagree
      });
}

CASE(fragment_beyond_the_end) {
  half* a = OnDevice<half>(255);
  InBlock(
      32, THREADS(t) {
        Tile tile;
        wmma::load_matrix_sync(tile, a, 16);  // fault: out-of-bounds read of 32 bytes
      });
}

CASE(half_a_warp) {
  half* a = OnDevice<half>(256);
  InBlock(
      16, THREADS(t) {
        Tile tile;
        wmma::load_matrix_sync(tile, a, 16);  // fault: lane 16 is beyond the end of the block
      });
}

// wgmma.

#define WGMMA(form, d, operands, ...)                                                       \
  asm volatile("wgmma.mma_async.sync.aligned." form " {%0,%1,%2,%3,%4,%5,%6,%7}, " operands \
               : EIGHT("+f", d)                                                             \
               : __VA_ARGS__)

__device__ void Publish() {
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  WGMMA_STEP("fence.sync.aligned;");
}

__device__ void Finish() {
  WGMMA_STEP("commit_group.sync.aligned;");
  WGMMA_STEP("wait_group.sync.aligned 0;");
}

// Lays out 64 x 16 halves in atoms of 8 lines, each `width` bytes, and returns the descriptor.
template <class Value>
__device__ uint64_t LayOut(char* start, int swizzle, bool transposed, int t, Value value) {
  const int width = swizzle ? 256 >> swizzle : 16, run = width / 2;
  constexpr int kAlongRows = 1024, kAlongK = 8192;
  for (int i = t; i < 64 * 16; i += 128) {
    const int row = i / 16, k = i % 16;
    int at = transposed ? row / run * kAlongRows + k / 8 * kAlongK + k % 8 * width + row % run * 2
                        : row / 8 * kAlongRows + k / run * kAlongK + row % 8 * width + k % run * 2;
    at ^= at >> 3 & (width - 16);
    *reinterpret_cast<half*>(start + at) = value(row, k);
  }
  return transposed && swizzle ? Descriptor(start, kAlongRows, kAlongK, swizzle)
                               : Descriptor(start, kAlongK, kAlongRows, swizzle);
}

CASE(wgmma_layouts) {
  InBlock(
      128, THREADS(t) {
        __shared__ alignas(1024) char a[16384], b[16384];
        const int top = t / 32 * 16 + t % 32 / 4, left = t % 4 * 2;
        for (int swizzle = 0; swizzle < 4; ++swizzle) {
          for (int transposed = 0; transposed < 2; ++transposed) {
            const uint64_t x = LayOut(a, swizzle, transposed, t, A);
            const uint64_t y =
                LayOut(b, swizzle, transposed, t, [](int n, int k) { return B(k, n); });
            uint32_t held[4];
            float d[8], e[8];
            for (int i = 0; i < 4; ++i) {
              held[i] =
                  Packed<half>(left + i / 2 * 8, [&](int k) { return A(top + i % 2 * 8, k); });
            }
            for (int i = 0; i < 8; ++i)
              d[i] = e[i] = C(top + i / 2 % 2 * 8, left + i / 4 * 8 + i % 2);
            Publish();
            if (transposed) {
              WGMMA("m64n16k16.f32.f16.f16", d, "%8, %9, 1, -1, -1, 1, 1;", "l"(x), "l"(y));
              WGMMA("m64n16k16.f32.f16.f16", e, "{%8,%9,%10,%11}, %12, 0, 1, -1, 1;", "r"(held[0]),
                    "r"(held[1]), "r"(held[2]), "r"(held[3]), "l"(y));
            } else {
              WGMMA("m64n16k16.f32.f16.f16", d, "%8, %9, 1, 1, 1, 0, 0;", "l"(x), "l"(y));
              WGMMA("m64n16k16.f32.f16.f16", e, "%8, %9, 0, -1, 1, 0, 0;", "l"(x), "l"(y));
            }
            Finish();
            for (int i = 0; i < 8; ++i) {
              const int row = top + i / 2 % 2 * 8, column = left + i / 4 * 8 + i % 2;
              EXPECT(d[i] == D(row, column, 16) && e[i] == C(row, column) - d[i]);
            }
            __syncthreads();
          }
        }
      });
}

// A tile of ones, to multiply by itself.
__device__ uint64_t Ones(int t) {
  __shared__ alignas(1024) char tile[16384];
  const uint64_t descriptor = LayOut(tile, 0, false, t, [](int, int) { return 1; });
  Publish();
  return descriptor;
}

#define SQUARE(d, tile) WGMMA("m64n16k16.f32.f16.f16", d, "%8, %8, 1, 1, 1, 0, 0;", "l"(tile))
#define FROM_REGISTERS(d, a, tile) \
  WGMMA("m64n16k16.f32.f16.f16", d, "{%8,%8,%8,%8}, %9, 1, 1, 1, 0;", "r"(a), "l"(tile))

CASE(an_older_group_is_read_while_a_newer_runs) {
  InBlock(
      128, THREADS(t) {
        float older[8] = {}, newer[8] = {};
        const uint64_t tile = Ones(t);
        SQUARE(older, tile);
        WGMMA_STEP("commit_group.sync.aligned;");
        SQUARE(newer, tile);
        WGMMA_STEP("commit_group.sync.aligned;");
        WGMMA_STEP("wait_group.sync.aligned 1;");
        EXPECT(older[3] == 16);
        EXPECT(newer[3] == 16);  // fault: missing wgmma.wait_group
      });
}

CASE(a_result_is_read_that_was_never_committed) {
  InBlock(
      128, THREADS(t) {
        float d[8] = {};
        const uint64_t tile = Ones(t);
        SQUARE(d, tile);
        WGMMA_STEP("wait_group.sync.aligned 0;");
        EXPECT(d[3] == 16);  // fault: missing wgmma.commit_group
      });
}

CASE(accumulators_rescaled_without_a_fence) {
  InBlock(
      128, THREADS(t) {
        float d[8] = {};
        const uint64_t tile = Ones(t);
        SQUARE(d, tile);
        Finish();
        SQUARE(d, tile);
        Finish();
        for (float& each : d) each *= 2;
        SQUARE(d, tile);  // fault: missing wgmma.fence
      });
}

CASE(a_pipeline_with_one_fence_for_all_its_steps) {
  InBlock(
      128, THREADS(t) {
        float d[8] = {};
        const uint64_t tile = Ones(t);
        for (int step = 0; step < 3; ++step) {
          FROM_REGISTERS(d, t, tile);  // fault: missing wgmma.fence
          WGMMA_STEP("commit_group.sync.aligned;");
          WGMMA_STEP("wait_group.sync.aligned 1;");
        }
        Finish();
      });
}

CASE(a_pipeline_in_shared_memory_needs_only_one_fence) {
  InBlock(
      128, THREADS(t) {
        float d[8] = {};
        const uint64_t tile = Ones(t);
        for (int step = 0; step < 3; ++step) {
          SQUARE(d, tile);
          WGMMA_STEP("commit_group.sync.aligned;");
          WGMMA_STEP("wait_group.sync.aligned 1;");
        }
        Finish();
        EXPECT(d[3] == 48);
      });
}

// The registers of A.

#define STEP(d, a, tile, pending)           \
  WGMMA_STEP("fence.sync.aligned;");        \
  FROM_REGISTERS(d, a, tile);               \
  WGMMA_STEP("commit_group.sync.aligned;"); \
  WGMMA_STEP("wait_group.sync.aligned " #pending ";")

#define WITH_ONES(...)                 \
  InBlock(                             \
      128, THREADS(t) {                \
        float d[8] = {};               \
        const uint64_t tile = Ones(t); \
        const int steps = Opaque(4);   \
        __VA_ARGS__;                   \
        Finish();                      \
      })

CASE(a_is_rewritten_after_each_wait) {
  WITH_ONES(for (int k = 0; k < steps; ++k) { STEP(d, 3 * k, tile, 0); });
}

CASE(a_is_rewritten_by_the_next_step) {
  WITH_ONES(for (int k = 0; k < steps; ++k) { STEP(d, 3 * k, tile, 1); });
  // fault: a register of A is overwritten
}

CASE(a_stays_the_same_in_every_step) {
  WITH_ONES(for (int k = 0; k < steps; ++k) { STEP(d, 3 * t, tile, 1); });
}

CASE(a_has_two_buffers) {
  WITH_ONES(uint32_t a[2]; for (int k = 0; k < steps; ++k) {
    a[k % 2] = k;
    STEP(d, a[k % 2], tile, 1);
  });
}

CASE(a_has_too_few_buffers) {
  WITH_ONES(uint32_t a[2]; for (int k = 0; k < steps; ++k) {
    a[k % 2] = k;
    STEP(d, a[k % 2], tile, 2);
  });
  // fault: a register of A is overwritten
}

// A step of an unrolled loop has registers of its own, until the loop around it comes round.
template <int kSteps>
__device__ void Unrolled(float (&d)[8], uint64_t tile, int rounds) {
  for (int round = 0; round < rounds; ++round) {
#pragma unroll
    for (int k = 0; k < kSteps; ++k) {
      uint32_t a[2];
      for (int i = 0; i < 2; ++i) a[i] = round * 8 + k;
      STEP(d, a[1], tile, 4);
      STEP(d, round * 8 + k, tile, 4);
    }
  }
}

CASE(a_in_a_loop_that_is_unrolled) { WITH_ONES(Unrolled<3>(d, tile, steps)); }

CASE(a_in_a_loop_that_is_unrolled_too_little) {
  WITH_ONES(Unrolled<2>(d, tile, steps));
  // fault: a register of A is overwritten
}

CASE(a_in_a_loop_that_may_be_unrolled) {
  WITH_ONES(_Pragma("unroll") for (int k = 0; k < steps; ++k) { STEP(d, 3 * k, tile, 1); });
  // unsupported: only if a loop is wholly unrolled
}

template <bool kKeeps>
__device__ void Prefetching(float (&d)[8], uint64_t tile, int steps) {
  uint32_t a = 0;
  for (int k = 1; k < steps; ++k) {
    STEP(d, a, tile, 1);
    const uint32_t next = 3 * k;
    Finish();
    if constexpr (kKeeps) asm volatile("" : "+r"(a));
    a = next;
  }
}

CASE(a_is_kept_while_the_next_is_fetched) { WITH_ONES(Prefetching<true>(d, tile, steps)); }

CASE(a_shares_its_register_with_the_next) {
  WITH_ONES(Prefetching<false>(d, tile, steps));
  // fault: a register of A is overwritten
}

// The wait shows that the other warps have loaded their A, but not what they have written.
__device__ void Reuse(float (&d)[8], uint64_t tile, int t, bool reads) {
  __shared__ uint32_t a[128];
  a[t] = t;
  if (!reads) __syncthreads();
  STEP(d, a[t], tile, 0);
  reads ? void(Opaque(a[127 - t])) : void(a[127 - t] = 0);
}

CASE(a_is_refilled_in_shared_memory_after_the_wait) { WITH_ONES(Reuse(d, tile, t, false)); }

CASE(a_wait_is_no_barrier) {
  WITH_ONES(Reuse(d, tile, t, true));
  // fault: missing barrier
}

#define BUMP(a) asm volatile("add.u32 %0, %0, 1;" : "+r"(a))

CASE(a_is_updated_after_the_wait) { WITH_ONES(uint32_t a = t + 1; STEP(d, a, tile, 0); BUMP(a)); }

CASE(a_is_updated_before_the_wait) {
  WITH_ONES(uint32_t a = t + 1; STEP(d, a, tile, 1); BUMP(a));
  // fault: a register of A is overwritten
}

#define IN_ONE_STATEMENT(rest)                                                         \
  WITH_ONES(asm volatile(                                                              \
      "{ .reg .b32 a; mov.b32 a, 0; wgmma.fence.sync.aligned;\n"                       \
      "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7}, " \
      "{a,a,a,a}, %8, 1, 1, 1, 0; wgmma.commit_group.sync.aligned;" rest               \
      "}" : EIGHT("+f", d) : "l"(tile)))

CASE(a_statement_waits_for_its_own_a) {
  IN_ONE_STATEMENT("wgmma.wait_group.sync.aligned 0; mov.b32 a, 1;");
}

CASE(a_statement_overwrites_its_own_a) {
  IN_ONE_STATEMENT("mov.b32 a, 1; wgmma.wait_group.sync.aligned 0;");
  // fault: a register of A is overwritten
}

CASE(a_statement_leaves_its_own_a_in_flight) {
  IN_ONE_STATEMENT("");
  // unsupported: leaves it in flight
}

CASE(a_warp_that_skips_a_wgmma) {
  InBlock(
      128, THREADS(t) {
        float d[8] = {};
        const uint64_t tile = Ones(t);
        if (t / 32 != 2) SQUARE(d, tile);  // fault: warp 2 does not come
        Finish();
      });
}

CASE(warps_that_disagree_on_a_descriptor) {
  InBlock(
      128, THREADS(t) {
        float d[8] = {};
        const uint64_t tile = Ones(t) + t / 64;
        SQUARE(d, tile);  // fault: disagree on a descriptor
      });
}

// Rounding.

// One output of a product whose first row and column are given.
__device__ float Dot(int lane, float c, half a, half b, half other_a, half other_b) {
  const auto pair = [=](half x, half y) {
    return lane ? 0u : __half_as_ushort(x) | uint32_t{__half_as_ushort(y)} << 16;
  };
  const uint32_t x[4] = {pair(a, other_a)}, y[2] = {pair(b, other_b)};
  float d[4] = {c};
  MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f", d, x, y);
  return __shfl_sync(~0u, d[0], 0);
}

CASE(sums_are_truncated) {
  InBlock(
      32, THREADS(t) {
        // Nearly two of the last place are one, and Hopper keeps two bits more until the end.
        EXPECT(Dot(t, 1, 0x1.fp-11f, 0x1p-12f, 0, 0) == 1 + 0x1p-23f);
        EXPECT(Dot(t, -1, -0x1.fp-11f, 0x1p-12f, 0, 0) == -1 - 0x1p-23f);
        EXPECT(Dot(t, 1, 0x1.8p-12f, 0x1p-12f, 0x1p-13f, 0x1p-12f) == 1 + 0x1p-23f);
        EXPECT(Dot(t, 1, 0x1.cp-12f, 0x1p-12f, 0x1p-14f, 0x1p-12f) == 1);
        EXPECT(Dot(t, 0, 0x1p-24f, 0x1p-24f, 0, 0) == 0x1p-48f);
        EXPECT(Dot(t, 1, INFINITY, -1, 1, 1) == -INFINITY && isnan(Dot(t, 1, INFINITY, 0, 1, 1)));
      });
}

// The host's half of cuda_fp8.h converts in software.
CASE(fp8_conversions) {
  for (const auto kind : {__NV_E4M3, __NV_E5M2}) {
    uint8_t* narrow = OnDevice<uint8_t>(2 << 16);
    uint16_t* wide = OnDevice<uint16_t>(256);
    InBlock(
        256, THREADS(t) {
          wide[t] = __nv_cvt_fp8_to_halfraw(t, kind).x;
          for (int n = t; n < 1 << 16; n += 256) {
            narrow[2 * n] = __nv_cvt_halfraw_to_fp8({uint16_t(n)}, __NV_SATFINITE, kind);
            const float2 pair = {0, __uint_as_float(n << 16 | n % 2)};
            narrow[2 * n + 1] = __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, kind) >> 8;
          }
        });
    for (int n = 0; n < 1 << 16; ++n) {
      const uint32_t bits = n << 16 | n % 2;
      float value;
      memcpy(&value, &bits, sizeof value);
      EXPECT(Fetch(narrow + 2 * n) == __nv_cvt_halfraw_to_fp8({uint16_t(n)}, __NV_SATFINITE, kind));
      EXPECT(Fetch(narrow + 2 * n + 1) == __nv_cvt_float_to_fp8(value, __NV_SATFINITE, kind));
      EXPECT(n >= 256 || Fetch(wide + n) == __nv_cvt_fp8_to_halfraw(n, kind).x);
    }
  }
}

#define CVT(form, ...)                                 \
  ({                                                   \
    uint32_t result;                                   \
    asm("cvt." form ";" : "=r"(result) : __VA_ARGS__); \
    result;                                            \
  })

CASE(other_conversions) {
  InBlock(
      1, THREADS(t) {
        EXPECT(wmma::__float_to_tf32(Opaque(-1 - 0x1p-11f)) == -1 - 0x1p-10f);
        EXPECT(CVT("rn.tf32.f32 %0, %1", "f"(1 + 0x1p-11f)) == 0x3F800000);
        EXPECT(CVT("rn.tf32.f32 %0, %1", "f"(1 + 0x3p-11f)) == 0x3F804000);
        EXPECT(CVT("rz.tf32.f32 %0, %1", "f"(1 + 0x3p-11f)) == 0x3F802000);
        EXPECT(CVT("rn.satfinite.f16x2.f32 %0, %1, %2", "f"(-1e9f), "f"(1.0f)) == 0xFBFF3C00);
        EXPECT(CVT("pack.sat.s8.s32.b32 %0, %1, -2, 0x1234", "r"(300)) == 0x12347FFE);
        EXPECT(CVT("pack.sat.u16.s32 %0, %1, -2", "r"(70000)) == 0xFFFF0000);
      });
}

CASE(stmatrix) {
  InBlock(
      32, THREADS(t) {
        __shared__ alignas(16) uint16_t rows[16][8];
        const uint32_t pair = 2 * t * 0x10001 + 0x10000;
        asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1,%2};"
                     :
                     : "r"(Shared(rows[t % 16])), "r"(pair), "r"(pair + 0x400040));
        __syncwarp();
        for (int n = 0; n < 8; ++n) EXPECT(rows[t % 16][n] == t % 16 / 8 * 64 + n * 8 + t % 8);
      });
}

extern "C" const char* kfemu_hint();

CASE(unset_rows_are_no_fault_but_are_remembered) {
  InBlock(
      32, THREADS(t) {
        __shared__ alignas(16) uint16_t unset[8][8];
        uint32_t x;
        asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
                     : "=r"(x)
                     : "r"(Shared(unset[t % 8])));
      });
  EXPECT(strstr(kfemu_hint(), "reads poison from shared memory `unset`"));
}
