// Host code and the memory that it shares with work under way.

#include "cases.h"

__global__ void Set(int* value, int to) { *value = to; }
__global__ void Move(int* to, const int* from) { *to = *from; }

static int* Pinned() {
  int* pinned;
  OK(cudaMallocHost(&pinned, 16));
  return pinned;
}

static int* Managed() {
  int* managed;
  OK(cudaMallocManaged(&managed, 16));
  return managed;
}

// Pinned memory that a copy on `stream` will bring a 3 to.
static int* Awaited(cudaStream_t stream) {
  static int* numbers = Counting<int>(4);
  int* pinned = Pinned();
  OK(cudaMemcpyAsync(pinned, numbers + 3, 4, cudaMemcpyDeviceToHost, stream));
  return pinned;
}

CASE(every_kind_of_wait_brings_the_result) {
  cudaStream_t stream = NewStream(), other = NewStream();
  int *device = OnDevice<int>(1), pageable;
  auto after = [](cudaStream_t stream, auto wait) {
    int* result = Awaited(stream);
    wait();
    EXPECT(*result == 3);
  };
  after(stream, [&] { OK(cudaStreamSynchronize(stream)); });
  after(stream, [&] { OK(cudaDeviceSynchronize()); });
  after(stream, [&] { OK(cudaEventSynchronize(Recorded(stream))); });
  after(stream, [&] {
    while (cudaStreamQuery(stream) == cudaErrorNotReady) continue;
  });
  after(stream, [&] {
    for (cudaEvent_t event = Recorded(stream); cudaEventQuery(event);) continue;
  });
  after(stream, [&] {
    OK(cudaStreamWaitEvent(other, Recorded(stream)));
    OK(cudaStreamSynchronize(other));
  });
  after(stream, [&] { OK(cudaMemcpyAsync(&pageable, device, 4, cudaMemcpyDefault, stream)); });
  after(NewStream(cudaStreamDefault), [&] { Fetch(device); });
  after(nullptr, [&] { OK(cudaMemset(Pinned(), 0, 4)); });
  after(stream, [&] { OK(cudaFree(device)); });
  OK(cudaGetLastError());
}

CASE(pageable_memory_needs_no_wait) {
  cudaStream_t stream = NewStream();
  int *device = OnDevice<int>(1), value = 5;
  OK(cudaMemcpyAsync(device, &value, 4, cudaMemcpyHostToDevice, stream));
  value = 6;
  OK(cudaMemcpyAsync(&value, device, 4, cudaMemcpyDeviceToHost, stream));
  EXPECT(value == 5);
}

CASE(other_bytes_stay_the_hosts) {
  cudaStream_t stream = NewStream();
  int* managed = Managed();
  managed[0] = 7;
  Move<<<1, 1, 0, stream>>>(managed + 1, managed);
  cudaEvent_t first = Recorded(stream);
  EXPECT(managed[0] == 7);
  managed[2] = 8;
  Move<<<1, 1, 0, stream>>>(managed + 3, managed + 2);
  OK(cudaEventSynchronize(first));
  EXPECT(managed[1] == 7);
  managed[0] = 9;
  OK(cudaStreamSynchronize(stream));
  EXPECT(managed[0] == 9 && managed[1] == 7 && managed[2] == 8 && managed[3] == 8);
}

__managed__ int total = 1;

CASE(memory_that_cannot_be_protected_holds_no_result_before_the_wait) {
  int registered = 1;
  OK(cudaHostRegister(&registered, 4, cudaHostRegisterMapped));
  Set<<<1, 1>>>(&total, 4);
  Move<<<1, 1>>>(&registered, &total);
  EXPECT(total != 4 && registered != 4);
  OK(cudaDeviceSynchronize());
  EXPECT(total == 4 && registered == 4);
}

CASE(reads_a_copy_early) {
  // fault: missing wait: host code touches memory that a copy may still be writing, at byte 0
  EXPECT(*Awaited(NewStream()) == 3);
}

CASE(reuses_the_source_of_a_copy) {
  int* pinned = Pinned();
  OK(cudaMemcpyAsync(OnDevice<int>(2), pinned, 8, cudaMemcpyHostToDevice, NewStream()));
  // fault: host code writes memory that a copy may still be reading, at byte 4
  pinned[1] = 2;
}

CASE(reuses_a_registered_source) {
  int registered[2] = {};
  OK(cudaHostRegister(registered, 8, 0));
  OK(cudaMemcpyAsync(OnDevice<int>(2), registered, 8, cudaMemcpyHostToDevice));
  // fault: host code wrote memory that a copy may still be reading, at byte 4
  registered[1] = 2;
  OK(cudaDeviceSynchronize());
}

CASE(reads_managed_memory_early) {
  int* managed = Managed();
  Set<<<1, 1>>>(managed, 1);
  // fault: waits.cu:5 may still be writing
  EXPECT(*managed == 1);
}

CASE(waits_for_another_stream) {
  int* result = Awaited(NewStream());
  OK(cudaStreamSynchronize(NewStream()));
  OK(cudaStreamSynchronize(nullptr));
  // fault: missing wait
  EXPECT(*result == 3);
}

CASE(waits_for_an_earlier_event) {
  cudaStream_t stream = NewStream();
  cudaEvent_t event = Recorded(stream);
  int* result = Awaited(stream);
  OK(cudaEventSynchronize(event));
  // fault: missing wait
  EXPECT(*result == 3);
}

CASE(takes_a_query_or_a_copy_on_the_device_for_a_wait) {
  int *device = OnDevice<int>(2), *result = Awaited(nullptr);
  OK(cudaMemcpy(device, device + 1, 4, cudaMemcpyDeviceToDevice));
  cudaStreamQuery(nullptr);
  // fault: missing wait
  EXPECT(*result == 3);
}
