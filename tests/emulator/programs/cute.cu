// A transpose written with CuTe's tensors and CUTLASS's barriers, and a pipeline of CUTLASS's.
// archs: sm_90a
#include <cute/tensor.hpp>
// It needs CuTe's header first.
#include <cutlass/arch/barrier.h>

#include <cutlass/pipeline/sm90_pipeline.hpp>

#include "cases.h"

using namespace cute;

constexpr int kRows = 40, kColumns = 64;
using Staged = decltype(tile_to_shape(GMMA::Layout_K_SW128_Atom<float>{}, Shape<_16, _32>{}));

template <class Loader>
__global__ void Transposes(const __grid_constant__ Loader loader, float* out, bool waits) {
  __shared__ alignas(1024) float buffer[cosize_v<Staged>];
  __shared__ uint64_t full;
  using Barrier = cutlass::arch::ClusterTransactionBarrier;
  Tensor staged = make_tensor(make_smem_ptr(buffer), Staged{});
  Tensor tile = local_tile(loader.get_tma_tensor(make_shape(kRows, kColumns)), Shape<_16, _32>{},
                           make_coord(blockIdx.x, blockIdx.y));
  if (threadIdx.x == 0) Barrier::init(&full, 1);
  __syncthreads();
  if (elect_one_sync()) {
    Barrier::arrive_and_expect_tx(&full, sizeof buffer);
    auto slice = loader.get_slice(_0{});
    copy(loader.with(full), slice.partition_S(tile), slice.partition_D(staged));
  }
  waits ? Barrier::wait(&full, 0) : __syncthreads();
  for (int i = 0, row = 16 * blockIdx.x; i < 16 && row < kRows; ++i, ++row) {
    out[(32 * blockIdx.y + threadIdx.x) * kRows + row] = staged(i, threadIdx.x);
  }
}

static void Transpose(bool waits) {
  float *in = Counting<float>(kRows * kColumns), *out = OnDevice<float>(kRows * kColumns);
  Tensor whole = make_tensor(make_gmem_ptr(in), make_shape(kRows, kColumns), LayoutRight{});
  Transposes<<<dim3(3, 2), 32>>>(make_tma_copy(SM90_TMA_LOAD{}, whole, Staged{}), out, waits);
  for (int i = 0; i < kRows * kColumns; ++i)
    EXPECT(Fetch(out + i) == i % kRows * kColumns + i / kRows);
}

CASE(transpose) { Transpose(true); }

CASE(transpose_without_its_wait) {
  // fault: missing wait
  Transpose(false);
}

// Each of two blocks loads half of each row for both. Stages come back with the default scope.
__global__ void __cluster_dims__(2) SumsRows(const float* in, float* out) {
  using Pipeline = cutlass::PipelineTmaAsync<2>;
  __shared__ uint64_t barriers[sizeof(Pipeline::SharedStorage) / 8];
  __shared__ alignas(16) float stages[2][128];
  const int t = threadIdx.x, half = 64 * block_rank_in_cluster();
  Pipeline::Params params;
  params.role = t < 128 ? Pipeline::ThreadCategory::Consumer : Pipeline::ThreadCategory::Producer;
  params.transaction_bytes = sizeof stages[0], params.is_leader = t == 128;
  params.num_consumers = 128;
  Pipeline pipeline(reinterpret_cast<Pipeline::SharedStorage&>(barriers), params,
                    Shape<_2, _1, _1>{});
  cluster_arrive_relaxed(), cluster_wait();
  if (t == 128) {
    auto state = cutlass::make_producer_start_state<Pipeline>();
    for (int row = 0; row < 5; ++row, ++state) {
      pipeline.producer_acquire(state);
      asm volatile(
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
          "[%0], [%1], 256, [%2], 3;" ::"r"(cast_smem_ptr_to_uint(stages[state.index()] + half)),
          "l"(in + 128 * row + half),
          "r"(cast_smem_ptr_to_uint(pipeline.producer_get_barrier(state)))
          : "memory");
    }
    pipeline.producer_tail(state);
  } else if (t < 128) {
    Pipeline::PipelineState state;
    for (int row = 0; row < 5; ++row, ++state) {
      pipeline.consumer_wait(state);
      out[2 * half + t] += stages[state.index()][t];
      cutlass::arch::NamedBarrier::sync(128, 0);
      pipeline.consumer_release(state);
    }
  }
}

CASE(multicast_pipeline) {
  float* out = OnDevice<float>(256);
  SumsRows<<<2, 160>>>(Counting<float>(5 * 128), out);
  for (int i = 0; i < 256; ++i) EXPECT(Fetch(out + i) == 5 * (i % 128) + 1280);
}
