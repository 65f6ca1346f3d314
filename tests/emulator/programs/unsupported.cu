// What the emulator cannot run. A comment gives the words that must name it.
#include <cuda.h>

#include "cases.h"

CASE(sparse_mma) {
  InBlock(
      32, THREADS(t) {
        float d[4] = {};
        // unsupported: this tensor-core instruction (mma.sp.sync
        asm volatile(
            "mma.sp.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
            "{%0,%1,%2,%3}, {%4,%4}, {%4,%4}, {%0,%1,%2,%3}, %4, 0;"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
            : "r"(0x44444444));
      });
}

CASE(an_instruction_of_a_later_architecture) {
  InBlock(
      128, THREADS(t) {
        asm volatile("wgmma.fence.sync.aligned;");  // fault: needs sm_90a in archs
      });
}

CASE(texture) {
  InBlock(
      1, THREADS(t) {
        int x;
        asm volatile("txq.width.b32 %0, [%1];" : "=r"(x) : "l"(0ll));  // unsupported: textures
      });
}

CASE(texture_fetch) {
  InBlock(
      1, THREADS(t) {
        printf("%f", tex2D<float>(cudaTextureObject_t{}, 0, 0));  // unsupported: textures
      });
}

CASE(surface_write) {
  InBlock(
      1, THREADS(t) {
        surf1Dwrite(1.0f, cudaSurfaceObject_t{}, 0);  // unsupported: surfaces
      });
}

CASE(unknown_ptx) {
  InBlock(
      1, THREADS(t) {
        asm volatile("pmevent 1;");  // unsupported: the PTX instruction pmevent
      });
}

CASE(unknown_modifier) {
  InBlock(
      1, THREADS(t) {
        int x;
        asm volatile("prmt.b32.f4e %0, 1, 2, 3;" : "=r"(x));  // unsupported: prmt.b32.f4e
      });
}

__global__ void WaitsForEveryBlock(int* arrived) {
  atomicAdd(arrived, 1);
  while (*(volatile int*)arrived < gridDim.x) continue;
}

CASE(blocks_that_wait_for_each_other) {
  // unsupported: waiting for another block
  WaitsForEveryBlock<<<2, 1>>>(OnDevice<int>(1));
}

CASE(driver) {
  // unsupported: the driver API (cuInit)
  cuInit(0);
}

CASE(graphs_built_by_hand) {
  // unsupported: cudaGraphCreate
  cudaGraph_t graph;
  cudaGraphCreate(&graph, 0);
}

CASE(code_that_is_never_reached) {
  InBlock(
      1, THREADS(t) {
        if (t > 0) asm volatile("pmevent 1;");
      });
}
