// The checks that generated entry points are made of.
// They define KfType and kfi_types before they include this.
#ifndef KFORGE_ENTRY_H_
#define KFORGE_ENTRY_H_

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "kforge/call.h"
#include "kforge/host.h"
#include "kforge/spare.h"

#define KF_EXPORT __attribute__((visibility("default")))
#define KF_INLINE static inline __attribute__((always_inline))
#define KF_SLOW static __attribute__((cold, noinline, unused))

#define KF_TRY(check)                         \
  do {                                        \
    const int32_t kf_status = (check);        \
    if (kf_status != KF_OK) return kf_status; \
  } while (0)

#define KF_ALIGNED(tensor, bytes) (!(tensor) || kfi_mod((uintptr_t)kfi_data(tensor), bytes) == 0)

// How the signature declares a tensor.
typedef struct {
  const char* name;
  const char* type;  // "f32[...T, D]"
  int32_t rank;
  bool folded;
  bool strided;  // for some kernel
} KfDeclared;

// One call in progress.
typedef struct {
  const char* op;
  KfCall call;
  int32_t status;  // of the last variant that was tried
} KfEntry;

KF_SLOW __attribute__((format(printf, 3, 4))) int32_t kfi_refuse(KfEntry* entry, int32_t status,
                                                                 const char* format, ...) {
  char* text = entry->call.context->error;
  const int room = sizeof entry->call.context->error;
  const int used = snprintf(text, room / 2, "%.100s: ", entry->op);
  va_list values;
  va_start(values, format);
  vsnprintf(text + used, room - used, format, values);
  va_end(values);
  return status;
}

KF_INLINE int32_t kfi_begin(KfEntry* entry, const char* op, KfContext* given, KfContext* spare) {
  if (given && given->size < sizeof(KfContext)) return KF_BAD_ARGUMENT;
  if (!given) __builtin_memset(spare, 0, offsetof(KfContext, error));
  *entry = (KfEntry){.op = op, .call.context = given ? given : spare, .status = KF_UNSUPPORTED};
  entry->call.kf_lender = &kfi_lender;
  entry->call.context->scratch_needed = 0;
  return KF_OK;
}

// ---- Types

static inline KfType kfi_type_of(const DLTensor* tensor) {
  int type = 0;
  while (type < KF_UNKNOWN_TYPE &&
         __builtin_memcmp(&tensor->dtype, &kfi_types[type].dtype, sizeof(DLDataType))) {
    type++;
  }
  return (KfType)type;
}

#define KF_TYPE_SET(type) (1u << (type))

// ---- Tensors

KF_INLINE char* kfi_data(const DLTensor* tensor) {
  return (char*)((uintptr_t)tensor->data + tensor->byte_offset);
}

// A kernel tells an optional tensor by its pointer, so an empty one gets an address too.
KF_INLINE char* kfi_data_if_given(const DLTensor* tensor) {
  return !tensor ? NULL : kfi_data(tensor) ? kfi_data(tensor) : (char*)KF_SCRATCH_ALIGNMENT;
}

KF_INLINE int64_t kfi_product(const int64_t* shape, int32_t count) {
  uint64_t product = 1;
  for (int32_t axis = 0; axis < count; axis++) product *= shape[axis];
  return product;
}

KF_INLINE bool kfi_is_empty(const DLTensor* tensor) {
  return kfi_product(tensor->shape, tensor->ndim) == 0;
}

// The size of a declared axis; a folded one stands for all the leading axes.
KF_INLINE int64_t kfi_extent(const DLTensor* tensor, const KfDeclared* declared, int32_t axis) {
  const int32_t extra = tensor->ndim - declared->rank;
  if (declared->folded && axis == 0) return kfi_product(tensor->shape, extra + 1);
  return tensor->shape[axis + extra];
}

typedef struct {
  char text[96];
} KfShapeText;

KF_SLOW KfShapeText kfi_shape_text(const DLTensor* tensor) {
  KfShapeText shape = {{0}};
  for (int axis = 0, used = 0; axis < tensor->ndim && used < (int)sizeof shape.text; axis++) {
    used += snprintf(shape.text + used, sizeof shape.text - used, "%s%" PRId64, axis ? ", " : "",
                     tensor->shape[axis]);
  }
  return shape;
}

static inline bool kfi_is_contiguous(const DLTensor* tensor) {
  int64_t stride = 1;
  for (int32_t axis = tensor->ndim - 1; tensor->strides && axis >= 0; axis--) {
    if (tensor->shape[axis] != 1 && tensor->strides[axis] != stride) return false;
    stride *= tensor->shape[axis];
  }
  return true;
}

// Everything that can be known about a tensor without looking at the others.
static inline int32_t kfi_check_tensor(KfEntry* entry, const DLTensor* tensor,
                                       const KfDeclared* declared, uint32_t types,
                                       const char* types_text) {
  const char* name = declared->name;
  if (!tensor || (tensor->ndim > 0 && !tensor->shape)) {
    return kfi_refuse(entry, KF_BAD_ARGUMENT, "%s is NULL", name);
  }
  const KfType type = kfi_type_of(tensor);
  if (!(types & KF_TYPE_SET(type))) {
    return kfi_refuse(entry, KF_BAD_DTYPE, "the dtype of %s must be %s, but is %s", name,
                      types_text ? types_text : kfi_types[__builtin_ctz(types)].name,
                      kfi_types[type].name);
  }
  bool fits = declared->folded ? tensor->ndim >= declared->rank - 1 && tensor->ndim <= KF_MAX_RANK
                               : tensor->ndim == declared->rank;
  int64_t count = 1;
  for (int32_t axis = 0; fits && axis < tensor->ndim; axis++) {
    fits = tensor->shape[axis] >= 0 && !__builtin_mul_overflow(count, tensor->shape[axis], &count);
  }
  if (!fits) {
    return kfi_refuse(entry, KF_BAD_SHAPE, "%s must be %s, but has shape [%s]", name,
                      declared->type, kfi_shape_text(tensor).text);
  }
  if (kfi_types[type].block > 1 && tensor->shape[tensor->ndim - 1] % kfi_types[type].block) {
    return kfi_refuse(entry, KF_BAD_SHAPE, "%s has shape [%s], but a row of %s is blocks of %d",
                      name, kfi_shape_text(tensor).text, kfi_types[type].name,
                      kfi_types[type].block);
  }
  if (count == 0) return KF_OK;
  if (!tensor->data) return kfi_refuse(entry, KF_BAD_ARGUMENT, "the data of %s is NULL", name);
  if (!declared->strided && !kfi_is_contiguous(tensor)) {
    return kfi_refuse(entry, KF_BAD_LAYOUT, "%s is strided; it must be contiguous and row-major",
                      name);
  }
  if ((uintptr_t)kfi_data(tensor) & (kfi_types[type].alignment - 1)) {
    return kfi_refuse(entry, KF_BAD_LAYOUT, "%s is not aligned to its elements", name);
  }
  return KF_OK;
}

KF_INLINE int32_t kfi_check_extent(KfEntry* entry, const DLTensor* tensor,
                                   const KfDeclared* declared, int32_t axis, const char* dim,
                                   kfi_wide size) {
  if (kfi_extent(tensor, declared, axis) == size) return KF_OK;
  return kfi_refuse(entry, KF_BAD_SHAPE, "%s must be %s with %s = %" PRId64 ", but has shape [%s]",
                    declared->name, declared->type, dim, (int64_t)size,
                    kfi_shape_text(tensor).text);
}

KF_INLINE int32_t kfi_check_size(KfEntry* entry, const char* dim, kfi_wide size, int64_t least) {
  if (size >= least && size <= INT64_MAX) return KF_OK;
  return kfi_refuse(entry, KF_BAD_SHAPE, "%s is %" PRId64 ", but must be at least %" PRId64, dim,
                    (int64_t)size, least);
}

// Beyond what was checked, an index that is 32 bits wide would go unseen.
KF_INLINE int32_t kfi_check_count(KfEntry* entry, const DLTensor* tensor, const char* name,
                                  int64_t most) {
  if (kfi_product(tensor->shape, tensor->ndim) <= most) return KF_OK;
  return kfi_refuse(entry, KF_BAD_SHAPE,
                    "%s has shape [%s], but no check covers more than %" PRId64
                    " elements: split the call, or add such a shape to the op's `shapes`",
                    name, kfi_shape_text(tensor).text, most);
}

// Pinned host memory is ordinary CPU memory, and managed memory is ordinary GPU memory.
KF_INLINE int32_t kfi_device_of(const DLTensor* tensor) {
  const int32_t type = tensor->device.device_type;
  return type == kDLCUDAHost ? kDLCPU : type == kDLCUDAManaged ? kDLCUDA : type;
}

KF_SLOW const char* kfi_device_name(const DLTensor* tensor) {
  const int32_t type = kfi_device_of(tensor);
  return type == kDLCPU ? "cpu" : type == kDLCUDA ? "cuda" : "unknown";
}

KF_INLINE int32_t kfi_check_same_device(KfEntry* entry, const DLTensor* a, const char* a_name,
                                        const DLTensor* b, const char* b_name) {
  const bool same_id = kfi_device_of(a) == kDLCPU || a->device.device_id == b->device.device_id;
  if (kfi_device_of(a) == kfi_device_of(b) && same_id) return KF_OK;
  return kfi_refuse(entry, KF_BAD_DEVICE, "%s is on the device %s:%d, but %s is on %s:%d", a_name,
                    kfi_device_name(a), a->device.device_id, b_name, kfi_device_name(b),
                    b->device.device_id);
}

// The bytes of a contiguous tensor. An optional one that is left out has none.
typedef struct {
  const char* name;
  bool is_written;
  uintptr_t start, end;
} KfRange;

KF_INLINE KfRange kfi_range(const DLTensor* tensor, KfType type, const char* name,
                            bool is_written) {
  if (!tensor) return (KfRange){0};
  const uintptr_t start = (uintptr_t)kfi_data(tensor);
  const uint64_t count = kfi_product(tensor->shape, tensor->ndim);
  const uint64_t blocks = kfi_types[type].block > 1 ? count / kfi_types[type].block : count;
  return (KfRange){name, is_written, start, start + blocks * kfi_types[type].bytes};
}

// The oracle check never passes one buffer twice, so no kernel is known to be right if they
// overlap.
static inline int32_t kfi_check_apart(KfEntry* entry, const KfRange* ranges, int32_t count) {
  for (const KfRange* a = ranges; a < ranges + count; a++) {
    for (const KfRange* b = a + 1; b < ranges + count; b++) {
      const uintptr_t start = KF_MAX(a->start, b->start);
      if (!(a->is_written || b->is_written) || start >= a->end || start >= b->end) continue;
      return kfi_refuse(entry, KF_OVERLAP, "%s is written, and overlaps %s",
                        (b->is_written ? b : a)->name, (b->is_written ? a : b)->name);
    }
  }
  return KF_OK;
}

// Fills in an output. A folded one takes its leading axes from `like`, if there is one.
static inline int32_t kfi_describe(KfEntry* entry, DLTensor* output, const KfDeclared* declared,
                                   KfType type, const int64_t* extents, const DLTensor* like,
                                   int32_t like_rank) {
  const int32_t leading = like ? like->ndim - like_rank + 1 : 0;
  if (!output || !output->shape || leading + declared->rank - !!like > KF_MAX_RANK) {
    return kfi_refuse(entry, KF_BAD_ARGUMENT, "%s has no room for its shape", declared->name);
  }
  output->dtype = kfi_types[type].dtype;
  output->ndim = 0;
  for (int32_t axis = 0; axis < leading; axis++) output->shape[output->ndim++] = like->shape[axis];
  for (int32_t axis = like ? 1 : 0; axis < declared->rank; axis++) {
    output->shape[output->ndim++] = extents[axis];
  }
  return KF_OK;
}

// ---- Dispatch

// False if the variant declines the call, which then goes on to the next one.
KF_INLINE bool kfi_takes(KfEntry* entry, int32_t kernel, const KfVariant* variant) {
  if (entry->call.context->kernel && entry->call.context->kernel != kernel) return false;
  const uint64_t missing = variant->cpu_features & ~kfi_cpu_features();
  if (missing) entry->call.problem = kfi_cpu_lacks(missing);
  entry->status = missing ? KF_BAD_DEVICE : variant->run(&entry->call);
  return entry->status != KF_UNSUPPORTED && entry->status != KF_BAD_DEVICE;
}

KF_INLINE int32_t kfi_finish(KfEntry* entry, const char* kernel) {
  if (entry->status == KF_OK) return KF_OK;
  return kfi_refuse(entry, entry->status, "%s failed: %s", kernel, entry->call.problem);
}

#endif  // KFORGE_ENTRY_H_
