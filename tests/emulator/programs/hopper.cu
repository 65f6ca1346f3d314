// Bulk and tensor copies, and clusters.
// archs: sm_90a
#include <cooperative_groups.h>
#include <cuda_fp16.h>

#include <cuda/barrier>

#include "cases.h"
#include "pipeline.h"

namespace cg = cooperative_groups;

static void RunPipeline(Flaw flaw) {
  constexpr int kRows = 11, kColumns = 40;
  float* y = OnDevice<float>(kRows * kColumns);
  Double(Counting<float>(kRows * kColumns), y, kRows, kColumns, flaw, nullptr);
  for (int i = 0; i < kRows * kColumns; ++i) EXPECT(Fetch(y + i) == 2 * i);
}

CASE(pipeline) { RunPipeline(kNone); }

CASE(stage_refilled_without_waiting_for_room) {
  RunPipeline(kNoRoom);
  // fault: missing wait: an asynchronous operation of thread (64, 0, 0) writes
}

CASE(parity_that_never_flips) {
  RunPipeline(kStaleParity);
  // fault: pipeline.h:
}

CASE(too_few_bytes_expected) {
  RunPipeline(kFewBytes);
  // fault: 256 bytes where expect_tx announced 240
}

CASE(too_many_bytes_expected) {
  RunPipeline(kManyBytes);
  // fault: deadlock
}

CASE(tile_read_without_a_wait) {
  RunPipeline(kNoLoadWait);
  // fault: shared memory `in`
}

CASE(store_without_a_proxy_fence) {
  RunPipeline(kNoFence);
  // fault: no fence.proxy.async lies between them
}

CASE(store_never_committed) {
  RunPipeline(kNoCommit);
  // fault: missing wait
}

CASE(tile_rewritten_while_it_is_stored) {
  RunPipeline(kNoStoreWait);
  // fault: shared memory `out` (256 bytes), which an asynchronous operation read
}

CASE(exit_before_the_last_store) {
  RunPipeline(kNoLastWait);
  // fault: early exit
}

CASE(bulk_copies_and_reductions) {
  float *source = Counting<float>(64), *sums = Counting<float>(64);
  int* least = OnDevice<int>(4, [](int i) { return 2 * i - 3; });
  half* halves = OnDevice<half>(8, [](int) { return half(1.5f); });
  InBlock(
      1, THREADS(t) {
        __shared__ alignas(16) float tile[64];
        __shared__ alignas(16) int ints[4];
        __shared__ alignas(16) half quarters[8];
        __shared__ uint64_t barrier;
        for (int i = 0; i < 8; ++i) ints[i / 2] = -2, quarters[i] = 0.25f;
        InitForAll(&barrier, 1);
        PTX("cp.async.bulk.prefetch.L2.global [%0], 256;", "l"(source));
        Load(tile, source, sizeof tile, &barrier);
        Expect(&barrier, sizeof tile);
        Await(&barrier, 0);
        PTX("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], 256;",
            "l"(sums), "r"(Shared(tile)));
        PTX("cp.reduce.async.bulk.global.shared::cta.bulk_group.min.s32 [%0], [%1], 16;",
            "l"(least), "r"(Shared(ints)));
        PTX("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.noftz.f16 [%0], [%1], 16;",
            "l"(halves), "r"(Shared(quarters)));
        Commit();
        AwaitStores();
      });
  EXPECT(Fetch(sums + 63) == 126 && Fetch(least) == -3 && Fetch(least + 3) == -2);
  EXPECT(float(Fetch(halves + 7)) == 1.75f);
}

CASE(every_lane_stores_the_same_tile) {
  float* target = OnDevice<float>(32);
  InBlock(
      32, THREADS(t) {
        __shared__ alignas(16) float tile[32];
        tile[t] = t;
        FenceProxy();
        __syncwarp();
        Store(target, tile, sizeof tile);
        Commit();
        AwaitStores();
      });
  EXPECT(Fetch(target + 31) == 31);
}

CASE(wait_for_all_but_the_newest_store) {
  float* target = OnDevice<float>(8);
  InBlock(
      1, THREADS(t) {
        __shared__ float4 tiles[2];
        for (int i = 0; i < 2; ++i) {
          tiles[i] = {1, 2, 3, 4};
          FenceProxy();
          Store(target + 4 * i, &tiles[i], 16);
          Commit();
        }
        PTX("cp.async.bulk.wait_group.read 1;");
        tiles[0] = {};
        tiles[1] = {};  // fault: missing wait
      });
}

__device__ void LoadBytes(const char* source, int offset, int bytes) {
  __shared__ alignas(16) char tile[64];
  __shared__ uint64_t barrier;
  InitForAll(&barrier, 1);
  Load(tile + offset, source, bytes, &barrier);
}

CASE(bulk_copy_to_an_odd_address) {
  char* source = OnDevice<char>(64);
  InBlock(1, THREADS(t) { LoadBytes(source, 8, 16); });  // fault: misaligned write
}

CASE(bulk_copy_of_an_odd_size) {
  char* source = OnDevice<char>(64);
  InBlock(1, THREADS(t) { LoadBytes(source, 0, 24); });  // fault: misaligned bulk copy of 24 bytes
}

CASE(bulk_copy_past_its_source) {
  char* source = OnDevice<char>(48);
  InBlock(1, THREADS(t) { LoadBytes(source, 0, 64); });  // fault: out-of-bounds read of 64 bytes
}

CASE(exit_while_a_load_is_in_flight) {
  char* source = OnDevice<char>(64);
  InBlock(1, THREADS(t) { LoadBytes(source, 0, 64); });  // fault: early exit
}

CASE(cuda_barrier_uses_bulk_copies) {
  int* source = Counting<int>(256);
  InBlock(
      64, THREADS(t) {
        __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
        __shared__ alignas(16) int tile[256];
        if (t == 0) init(&barrier, 64);
        __syncthreads();
        cuda::memcpy_async(cg::this_thread_block(), tile, source, cuda::aligned_size_t<16>(1024),
                           barrier);
        barrier.arrive_and_wait();
        EXPECT(tile[255 - t] == 255 - t);
      });
}

// Copies a box to `seen` as it lies in shared memory.
__global__ void ShowBox(const __grid_constant__ CUtensorMap map, int x, int y, int count,
                        float* seen) {
  __shared__ alignas(1024) float tile[512];
  __shared__ uint64_t barrier;
  InitForAll(&barrier, 1);
  PTX("prefetch.tensormap [%0];", "l"(&map));
  Expect(&barrier, count * sizeof(float));
  LoadBox(tile, &map, x, y, &barrier);
  Await(&barrier, 0);
  for (int i = 0; i < count; ++i) seen[i] = tile[i];
}

CASE(swizzles) {
  // The chunk that comes first in each of eight lines of 128 bytes.
  const int first[4][8] = {
      {}, {0, 1, 0, 1, 0, 1, 0, 1}, {0, 1, 2, 3, 0, 1, 2, 3}, {0, 1, 2, 3, 4, 5, 6, 7}};
  for (int swizzle = 0; swizzle < 4; ++swizzle) {
    const int columns = 4 << swizzle, rows = 512 / columns;
    CUtensorMap map;
    EXPECT(!Encode(&map, Counting<float>(512), rows, columns, rows, columns, swizzle));
    float* seen = OnDevice<float>(512);
    ShowBox<<<1, 1>>>(map, 0, 0, 512, seen);
    for (int i = 0; i < 512; ++i) EXPECT(Fetch(seen + i) == (i ^ 4 * first[swizzle][i / 32 % 8]));
  }
}

CASE(fill_beyond_the_tensor) {
  for (int fill : {0, 1}) {
    CUtensorMap map;
    EXPECT(!Encode(&map, Counting<float>(24), 3, 8, 5, 16, 0, fill));
    float* seen = OnDevice<float>(80);
    ShowBox<<<1, 1>>>(map, -4, -1, 80, seen);
    for (int i = 0; i < 80; ++i) {
      const int row = i / 16 - 1, column = i % 16 - 4;
      const bool inside = row >= 0 && row < 3 && column >= 0 && column < 8;
      const float value = Fetch(seen + i);
      EXPECT(inside ? value == row * 8 + column : fill ? std::isnan(value) : value == 0);
    }
  }
}

CASE(five_dimensions_with_steps) {
  void* function;
  OK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000,
                                      cudaEnableDefault));
  const uint64_t sizes[] = {4, 4, 3, 2, 2}, strides[] = {16, 64, 192, 384};
  const uint32_t box[] = {4, 3, 1, 2, 1}, steps[] = {1, 2, 1, 1, 1};
  unsigned* tensor = Counting<unsigned>(192);
  CUtensorMap map, *on_device = OnDevice<CUtensorMap>(1);
  EXPECT(!reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function)(
      &map, CU_TENSOR_MAP_DATA_TYPE_UINT32, 5, tensor, sizes, strides, box, steps, {}, {}, {}, {}));
  OK(cudaMemcpy(on_device, &map, sizeof map, cudaMemcpyHostToDevice));
  InBlock(
      1, THREADS(t) {
        __shared__ alignas(128) unsigned tile[16];
        __shared__ uint64_t barrier;
        InitForAll(&barrier, 1);
        Expect(&barrier, sizeof tile);
        PTX("cp.async.bulk.tensor.5d.shared::cluster.global.tile.mbarrier::complete_tx::bytes "
            "[%0], [%1, {%3, %4, %5, %3, %4}], [%2];",
            "r"(Shared(tile)), "l"(on_device), "r"(Shared(&barrier)), "r"(0), "r"(1), "r"(2));
        Await(&barrier, 0);
        for (int i = 0; i < 16; ++i)
          EXPECT(tile[i] == 96 + i / 8 * 48 + 32 + (1 + i / 4 % 2 * 2) * 4 + i % 4);
        PTX("cp.reduce.async.bulk.tensor.5d.global.shared::cta.add.bulk_group [%0, {%2, %2, %2, "
            "%2, %2}], [%1];",
            "l"(on_device), "r"(Shared(tile)), "r"(0));
        Commit();
        AwaitStores();
      });
  EXPECT(Fetch(tensor + 1) == 1 + 133 && Fetch(tensor + 4) == 4 && Fetch(tensor + 8) == 8 + 140);
}

CASE(maps_that_the_driver_refuses) {
  float* data = Counting<float>(64);
  CUtensorMap map;
  for (CUresult result : {Encode(&map, data + 1, 4, 8, 4, 8), Encode(&map, data, 4, 6, 4, 4),
                          Encode(&map, data, 0, 8, 4, 8), Encode(&map, data, 4, 8, 257, 8),
                          Encode(&map, data, 4, 8, 4, 6), Encode(&map, data, 4, 16, 4, 16, 1),
                          Encode(&map, data, 4, 8, 4, 8, 9)}) {
    EXPECT(result == CUDA_ERROR_INVALID_VALUE);
  }
}

CASE(map_that_was_refused) {
  // fault: cuTensorMapEncodeTiled failed: globalStrides[0] is 24
  CUtensorMap map;
  Encode(&map, Counting<float>(24), 4, 6, 4, 4);
  ShowBox<<<1, 1>>>(map, 0, 0, 16, nullptr);
}

CASE(map_larger_than_its_tensor) {
  // fault: out-of-bounds read
  CUtensorMap map;
  Encode(&map, Counting<float>(24), 4, 8, 4, 8);
  ShowBox<<<1, 1>>>(map, 0, 0, 32, nullptr);
}

CASE(box_at_an_odd_column) {
  // fault: misaligned tensor copy
  CUtensorMap map;
  Encode(&map, Counting<float>(32), 4, 8, 4, 4);
  ShowBox<<<1, 1>>>(map, 1, 0, 16, nullptr);
}

CASE(map_that_is_not_a_grid_constant) {
  CUtensorMap map;
  Encode(&map, Counting<float>(32), 4, 8, 4, 8);
  InBlock(
      1, THREADS(t) {
        __shared__ alignas(128) float tile[32];
        StoreBox(&map, 0, 0, tile);  // fault: not in a __grid_constant__ parameter
      });
}

#define REPLACE(field, operands, ...)                         \
  PTX("tensormap.replace.tile." field " [%0], " operands ";", \
      "l"(uint64_t{Shared(draft)}), ##__VA_ARGS__)

__device__ void LoadThroughOwnMap(int t, CUtensorMap* map, const float* data, bool acquires) {
  __shared__ alignas(128) int draft[32];
  __shared__ alignas(128) float tile[8];
  __shared__ uint64_t barrier;
  draft[t] = 0;
  InitForAll(&barrier, 1);
  if (t == 0) {
    REPLACE("global_address.shared::cta.b1024.b64", "%1", "l"(data));
    REPLACE("rank.shared::cta.b1024.b32", "1");
    REPLACE("elemtype.shared::cta.b1024.b32", "7");
    REPLACE("global_stride.shared::cta.b1024.b64", "0, 32");
    REPLACE("box_dim.shared::cta.b1024.b32", "0, 4");
    REPLACE("box_dim.shared::cta.b1024.b32", "1, 2");
    REPLACE("global_dim.shared::cta.b1024.b32", "0, 6");
    REPLACE("global_dim.shared::cta.b1024.b32", "1, 4");
    REPLACE("element_stride.shared::cta.b1024.b32", "0, 1");
    REPLACE("element_stride.shared::cta.b1024.b32", "1, 1");
  }
  __syncwarp();
  PTX("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned "
      "[%0], [%1], 128;",
      "l"(map), "r"(Shared(draft)));
  if (acquires) PTX("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;", "l"(map));
  if (t == 0) Expect(&barrier, sizeof tile), LoadBox(tile, map, 4, 1, &barrier);
  Await(&barrier, 0);
  EXPECT(tile[0] == 12 && tile[1] == 13 && tile[2] == 0 && tile[5] == 21);
}

CASE(map_made_by_the_kernel) {
  CUtensorMap* map = OnDevice<CUtensorMap>(1);
  float* data = Counting<float>(32);
  InBlock(32, THREADS(t) { LoadThroughOwnMap(t, map, data, true); });
}

CASE(map_made_and_not_acquired) {
  CUtensorMap* map = OnDevice<CUtensorMap>(1);
  float* data = Counting<float>(32);
  InBlock(32, THREADS(t) { LoadThroughOwnMap(t, map, data, false); });  // fault: missing fence
}

CASE(one_lane_is_elected) {
  InBlock(
      128, THREADS(t) {
        PTX("setmaxnreg.dec.sync.aligned.u32 40;");
        int leader, elected;
        asm volatile("{ .reg .pred p; elect.sync %0|p, 0xFFFFFFFF; selp.s32 %1, 1, 0, p; }"
                     : "=r"(leader), "=r"(elected));
        EXPECT(__ballot_sync(~0u, elected) == 1u << leader);
      });
}

template <class Body>
cudaError_t InClusters(dim3 grid, dim3 cluster, int threads, Body body) {
  cudaLaunchAttribute attribute = {cudaLaunchAttributeClusterDimension};
  attribute.val.clusterDim = {cluster.x, cluster.y, cluster.z};
  const cudaLaunchConfig_t config = {grid, dim3(threads), 64, nullptr, &attribute, 1};
  int* finished = OnDevice<int>(1);
  const cudaError_t error = cudaLaunchKernelEx(&config, Each<Body>, body, finished);
  EXPECT(error || Fetch(finished) == grid.x * grid.y * threads);
  return error;
}

CASE(distributed_shared_memory) {
  OK(InClusters(
      {4, 6}, {2, 3}, 400, THREADS(t) {
        __shared__ int values[400];
        extern __shared__ int visitors[];
        const cg::cluster_group cluster = cg::this_cluster();
        const int rank = cluster.block_rank(), next = (rank + 1) % 6;
        EXPECT(rank == blockIdx.y % 3 * 2 + blockIdx.x % 2 && cluster.num_blocks() == 6);
        EXPECT(__clusterIdx().y == blockIdx.y / 3 && __clusterGridDimInClusters().x == 2);
        values[t] = 1000 * rank + t;
        if (t == 0) visitors[0] = 0;
        cluster.sync();
        int* theirs = cluster.map_shared_rank(values, next);
        EXPECT(theirs[399 - t] == 1000 * next + 399 - t &&
               cluster.query_shared_rank(theirs) == next);
        EXPECT(__isClusterShared(theirs) && !__isShared(theirs) && __isShared(values));
        atomicAdd(cluster.map_shared_rank(visitors, 0), 1);
        cluster.sync();
        EXPECT(visitors[0] == (rank ? 0 : 2400));
      }));
}

// Each block writes a value, and reads its neighbour's.
__device__ void Swap(bool starts_together, bool meets, bool ends_together) {
  __shared__ int value;
  const cg::cluster_group cluster = cg::this_cluster();
  if (starts_together) cluster.sync();
  value = cluster.block_rank();
  meets ? cluster.sync() : __syncthreads();
  Opaque(*cluster.map_shared_rank(&value, cluster.block_rank() ^ 1));
  if (ends_together) cluster.sync();
}

CASE(syncthreads_between_blocks) {
  InClusters(2, 2, 1, THREADS(t) { Swap(true, false, true); });  // fault: missing barrier
}

CASE(block_that_may_not_have_started) {
  InClusters(2, 2, 1, THREADS(t) { Swap(false, false, true); });  // fault: that it has started
}

CASE(block_that_exits_while_it_is_read) {
  InClusters(2, 2, 1, THREADS(t) { Swap(true, true, false); });  // fault: early exit
}

CASE(rank_beyond_the_cluster) {
  InClusters(1, 1, 1, THREADS(t) { Swap(true, true, true); });  // fault: the block of rank 1
}

CASE(multicast_and_remote_stores) {
  float* source = Counting<float>(32);
  OK(InClusters(
      4, 4, 32, THREADS(t) {
        __shared__ alignas(16) float tile[32];
        __shared__ int greeting;
        __shared__ uint64_t barrier;
        const int rank = cg::this_cluster().block_rank();
        tile[t] = -1;
        InitForAll(&barrier, 1);
        cg::this_cluster().sync();
        if (t == 0) {
          Expect(&barrier, sizeof greeting + (rank == 2 ? 0 : sizeof tile));
          PTX("{ .reg .b32 to, counter; mapa.shared::cluster.u32 to, %0, %2; "
              "mapa.shared::cluster.u32 counter, %1, %2;\n"
              "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [to], %3, [counter]; "
              "}",
              "r"(Shared(&greeting)), "r"(Shared(&barrier)), "r"(3 - rank), "r"(rank));
        }
        if (t == 0 && rank == 1) {
          PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::"
              "cluster [%0], [%1], 128, [%2], %3;",
              "r"(Shared(tile)), "l"(source), "r"(Shared(&barrier)), "h"(uint16_t{0b1011}));
        }
        Await(&barrier, 0);
        EXPECT(greeting == 3 - rank && tile[t] == (rank == 2 ? -1 : t));
      }));
}

template <int kBlocks>
__global__ void __cluster_dims__(kBlocks) CountsItsCluster(int* count) {
  *count = cg::this_cluster().num_blocks();
}

CASE(limits_of_clusters) {
  int* count = OnDevice<int>(1);
  CountsItsCluster<2><<<4, 1>>>(count);
  EXPECT(Fetch(count) == 2);
  CountsItsCluster<2><<<3, 1>>>(count);
  EXPECT(cudaGetLastError() == cudaErrorInvalidClusterSize);
  CountsItsCluster<16><<<16, 1>>>(count);
  EXPECT(cudaGetLastError() == cudaErrorInvalidClusterSize);
  OK(cudaFuncSetAttribute(CountsItsCluster<16>, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
  CountsItsCluster<16><<<16, 1>>>(count);
  EXPECT(Fetch(count) == 16);
}

// Relaxed arrivals and waits.

enum Fence { kNoFences, kFull, kBlockOnly, kSharedOnly, kInitOnly };

__device__ void Release(Fence fence) {
  if (fence == kFull) PTX("fence.acq_rel.cluster;");
  if (fence == kBlockOnly) __threadfence_block();
  if (fence == kSharedOnly) PTX("fence.release.sync_restrict::shared::cta.cluster;");
  if (fence == kInitOnly) PTX("fence.mbarrier_init.release.cluster;");
}

__device__ void MeetRelaxed(Fence fence) {
  Release(fence);
  PTX("barrier.cluster.arrive.relaxed; barrier.cluster.wait;");
}

static void SwapRelaxed(Fence fence) {
  OK(InClusters(
      2, 2, 1, THREADS(t) {
        __shared__ int value;
        const cg::cluster_group cluster = cg::this_cluster();
        value = cluster.block_rank();
        MeetRelaxed(fence);
        Opaque(*cluster.map_shared_rank(&value, cluster.block_rank() ^ 1));
        cluster.sync();
      }));
}

CASE(relaxed_cluster_arrival_after_a_fence) { SwapRelaxed(kFull), SwapRelaxed(kSharedOnly); }

CASE(relaxed_cluster_arrival_without_a_fence) {
  SwapRelaxed(kNoFences);
  // fault: A .relaxed arrival or wait orders nothing without a fence
}

CASE(relaxed_cluster_arrival_after_a_fence_for_one_block) {
  SwapRelaxed(kBlockOnly);
  // fault: missing barrier
}

CASE(relaxed_cluster_arrival_after_a_fence_for_mbarriers) {
  SwapRelaxed(kInitOnly);
  // fault: missing barrier
}

// Each block arrives at its neighbour's mbarrier, and may exit once that one has arrived at its
// own.
static void Greet(Fence fence) {
  OK(InClusters(
      2, 2, 32, THREADS(t) {
        __shared__ uint64_t barrier;
        if (t == 5) Init(&barrier, 32);
        MeetRelaxed(fence);
        PTX("{ .reg .b32 to; mapa.shared::cluster.u32 to, %0, %1;\n"
            "mbarrier.arrive.relaxed.cluster.shared::cluster.b64 _, [to]; }",
            "r"(Shared(&barrier)), "r"(cg::this_cluster().block_rank() ^ 1));
        Await(&barrier, 0);
      }));
}

CASE(mbarrier_init_with_its_fence) { Greet(kInitOnly), Greet(kFull); }

CASE(mbarrier_init_without_its_fence) {
  Greet(kNoFences);
  // fault: A .relaxed arrival counts only after fence.mbarrier_init
}

// One warp hands a value to another. It also starts a copy, which must not pass for a release.
static void HandOver(bool releases, bool acquires) {
  char* source = OnDevice<char>(16);
  InBlock(
      33, THREADS(t) {
        __shared__ int value;
        __shared__ uint4 tile;
        __shared__ uint64_t barrier;
        InitForAll(&barrier, 1);
        if (t == 0) {
          value = 7;
          Release(releases ? kBlockOnly : kNoFences);
          PTX("mbarrier.arrive.expect_tx.relaxed.cta.shared::cta.b64 _, [%0], 16;",
              "r"(Shared(&barrier)));
          Load(&tile, source, 16, &barrier);
        } else if (t == 32) {
          PTX("{ .reg .pred over;\n"
              "AGAIN: mbarrier.try_wait.parity.relaxed.cta.shared::cta.b64 over, [%0], 0;\n"
              "@!over bra AGAIN; }",
              "r"(Shared(&barrier)));
          if (acquires) PTX("fence.acquire.sync_restrict::shared::cluster.cluster;");
          EXPECT(value == 7);
        }
      });
}

CASE(relaxed_mbarrier_between_fences) { HandOver(true, true); }

CASE(relaxed_arrival_without_a_fence) {
  HandOver(false, true);
  // fault: missing barrier
}

CASE(relaxed_wait_without_a_fence) {
  HandOver(true, false);
  // fault: missing barrier
}

// The scope of arrivals and waits between blocks.

enum Scope { kDefault, kCluster, kClusterFence, kBlockFence, kRelaxedAndBlockFence };
enum Use { kReads, kOverwrites, kOverwritesRemoteStore };

__device__ void ArriveAtFirstBlock(uint64_t* barrier, Scope scope) {
  const auto to = Shared(cg::this_cluster().map_shared_rank(barrier, 0));
  if (scope == kClusterFence) Release(kFull);
  if (scope == kCluster) {
    PTX("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];", "r"(to));
  } else {
    PTX("mbarrier.arrive.shared::cluster.b64 _, [%0];", "r"(to));
  }
}

#define AWAIT(manner)                                             \
  PTX("{ .reg .pred over; AGAIN: mbarrier.try_wait.parity" manner \
      ".shared.b64 over, [%0], 0;"                                \
      "@!over bra AGAIN; }",                                      \
      "r"(Shared(barrier)))

__device__ void AwaitWith(uint64_t* barrier, Scope scope) {
  if (scope == kCluster) {
    AWAIT(".acquire.cluster");
  } else if (scope == kRelaxedAndBlockFence) {
    AWAIT(".relaxed.cluster");
  } else {
    AWAIT("");
  }
  if (scope > kCluster) Release(scope == kClusterFence ? kFull : kBlockOnly);
}

// The second block writes a value, and then lets the first use it.
static void TellFirstBlock(Scope arrival, Scope wait, Use use = kReads) {
  OK(InClusters(
      2, 2, 1, THREADS(t) {
        __shared__ int own;
        __shared__ uint64_t barrier;
        const cg::cluster_group cluster = cg::this_cluster();
        int* value = cluster.map_shared_rank(&own, use != kOverwritesRemoteStore);
        Init(&barrier, 1);
        cluster.sync();
        if (cluster.block_rank() == 1) {
          *value = 7;
          ArriveAtFirstBlock(&barrier, arrival);
        } else {
          AwaitWith(&barrier, wait);
          use == kReads ? EXPECT(*value == 7) : void(*value = 8);
        }
        cluster.sync();
      }));
}

CASE(scopes_that_are_wide_enough) {
  TellFirstBlock(kCluster, kCluster);
  TellFirstBlock(kClusterFence, kClusterFence);
  TellFirstBlock(kDefault, kDefault, kOverwrites);
}

CASE(remote_arrival_of_default_scope) {
  TellFirstBlock(kDefault, kCluster);
  // fault: narrow scope
}

CASE(wait_of_default_scope_for_a_remote_arrival) {
  TellFirstBlock(kCluster, kDefault);
  // fault: narrow scope
}

CASE(fence_for_one_block_after_a_wait) {
  TellFirstBlock(kCluster, kBlockFence);
  // fault: narrow scope
}

CASE(fence_for_one_block_after_a_relaxed_wait) {
  TellFirstBlock(kCluster, kRelaxedAndBlockFence);
  // fault: narrow scope
}

CASE(remote_store_that_an_arrival_may_overtake) {
  TellFirstBlock(kDefault, kDefault, kOverwritesRemoteStore);
  // fault: narrow scope
}
