// An op as a built-in function of CPython, which kforge/runtime/native.py makes.
//
// It runs a call on NumPy's or PyTorch's own tensors if they can be used where they lie. Every
// other call, and so every refusal, goes to the plan's `otherwise` as it came.
#include <string.h>
#include <sys/types.h>

#include "hosts.h"

// ---- CPython's stable ABI, as of 3.10. The symbols are weak, as other programs lack them.

typedef struct {
  char opaque;
} Object;
#define PYTHON extern __attribute__((weak, visibility("default")))

PYTHON Object _Py_NoneStruct, _Py_FalseStruct, PyBool_Type, PyFloat_Type, PyLong_Type, PyTuple_Type;
PYTHON void Py_IncRef(Object*), Py_DecRef(Object*), PyErr_Clear(void);
PYTHON void *PyEval_SaveThread(void), PyEval_RestoreThread(void*);
PYTHON Object *PyErr_Occurred(void), *PyObject_GetAttr(Object*, Object*);
PYTHON Object *PyObject_Call(Object*, Object*, Object*), *PyObject_CallNoArgs(Object*);
PYTHON Object* PyObject_CallFunctionObjArgs(Object*, ...);
PYTHON Object* PyObject_CallFunction(Object*, const char*, ...);
PYTHON Object *PyTuple_New(ssize_t), *PyTuple_GetItem(Object*, ssize_t);
PYTHON ssize_t PyTuple_Size(Object*);
PYTHON int PyTuple_SetItem(Object*, ssize_t, Object*);
PYTHON Object *PyDict_New(void), *PyDict_GetItem(Object*, Object*);
PYTHON int PyDict_SetItem(Object*, Object*, Object*);
PYTHON Object* PyLong_FromLongLong(long long);
PYTHON long long PyLong_AsLongLong(Object*), PyLong_AsLongLongAndOverflow(Object*, int*);
PYTHON double PyFloat_AsDouble(Object*);
PYTHON char* PyBytes_AsString(Object*);
PYTHON int PyUnicode_CompareWithASCIIString(Object*, const char*);

#define NONE (&_Py_NoneStruct)

// ---- NumPy's C ABI: what follows an array's header

enum { CONTIGUOUS = 0x1, ALIGNED = 0x100, WRITEABLE = 0x400 };

typedef struct {
  void* data;
  int rank;
  int64_t *shape, *strides;
  Object *base, *dtype;
  int flags;
} Array;

// ---- DLPack's exchange API. native.py has seen to its version, and that it has both functions.

typedef struct {
  uint32_t major, minor;
  void* unused[4];
  int (*describe)(Object*, DLTensor*);
  int (*current_stream)(DLDeviceType, int32_t, void**);
} Exchange;

// ---- The structures of native.py. A DLDataType is one integer there.

typedef Object* Question(Object* tensor, void* null);  // the code of a getter or a method

typedef struct {
  size_t header;  // bytes at the start of every object, which end with its type
  Object *array, *array_codes, *array_dtypes;
  // The rest is PyTorch's, and NULL until a call has met it.
  const Exchange* exchange;
  Object *tensor, *parameter, *tensor_dtypes, *empty_on_cpu, *empty_beside, *mark_changed;
  Object *is_grad_enabled, *is_tracing, *is_transforming, *count_modes, *count_threads;
  Object *forward_ad, *level_name;
  Question *requires_grad, *is_neg, *storage_offset;
} Frameworks;

// A call comes from the user, or from one of the keys of PyTorch's dispatcher.
typedef enum { DIRECT, AT_AUTOGRAD, AT_DEVICE } Route;

typedef struct {
  const Frameworks* frameworks;
  Object *otherwise, *refuse, *empty_array;
  Object* record;  // adds a finished call to autograd's graph, or is None
  int32_t op, threads, route;
} Plan;

// One call in progress.
typedef struct {
  const Plan* plan;
  const Frameworks* frameworks;
  const KfOp* op;
  Object** values;  // for each parameter, or NULL
  KfArgument* arguments;
  void** args;
  bool has_torch;
  enum { NONE_REQUIRES, DISABLED, NEEDED } gradient;  // from the tensors so far
} Call;

static Object* type_of(const Call* call, const Object* object) {
  return ((Object* const*)((const char*)object + call->frameworks->header))[-1];
}

static bool is_torch(const Call* call, const Object* object) {
  const Object* type = type_of(call, object);
  return type == call->frameworks->tensor || type == call->frameworks->parameter;
}

// These two take over a result. One that was an exception gives an answer that declines the call.
static bool is_false(Object* result) {
  Py_DecRef(result);
  return result == &_Py_FalseStruct;
}

static long long integer(Object* result) {
  const long long value = result ? PyLong_AsLongLong(result) : INT32_MAX;
  Py_DecRef(result);
  return value;
}

// ---- The arguments

static bool bind_outputs(Call* call, Object* out) {
  const int first = call->op->arguments, count = call->op->count - first;
  if (type_of(call, out) != &PyTuple_Type) return count == 1 && (call->values[first] = out);
  if (PyTuple_Size(out) != count) return false;
  for (int i = 0; i < count; i++) call->values[first + i] = PyTuple_GetItem(out, i);
  return true;
}

static bool bind(Call* call, Object* const* given, ssize_t count, Object* keywords) {
  const KfOp* op = call->op;
  if (count > op->positional) return false;
  for (int i = 0; i < op->count; i++) call->values[i] = i < count ? given[i] : NULL;
  for (ssize_t k = keywords ? PyTuple_Size(keywords) : 0; k--;) {
    Object *name = PyTuple_GetItem(keywords, k), *value = given[count + k];
    int i = 0;
    while (i < op->arguments && PyUnicode_CompareWithASCIIString(name, op->parameters[i].name)) i++;
    if (i < op->arguments) {
      if (call->values[i]) return false;
      call->values[i] = value;
    } else if (PyUnicode_CompareWithASCIIString(name, "out") ||
               (value != NONE && !bind_outputs(call, value))) {
      return false;
    }
  }
  return true;
}

static bool read_scalar(const Call* call, const KfParameter* parameter, Object* value,
                        KfScalar* scalar) {
  *scalar = parameter->usual;
  if (!value) return parameter->has_default;
  const Object* type = type_of(call, value);
  if (type == &PyFloat_Type) return kfi_set_real(parameter, PyFloat_AsDouble(value), scalar);
  if (type != &PyLong_Type && type != &PyBool_Type) return false;
  int overflow;
  const int64_t whole = PyLong_AsLongLongAndOverflow(value, &overflow);
  return !overflow && kfi_set_integer(parameter, whole, scalar);
}

static bool read_array(const Call* call, Object* object, bool written, KfArgument* argument) {
  const Array* array = (const Array*)((const char*)object + call->frameworks->header);
  const int needed = ALIGNED | (written ? WRITEABLE : 0);
  Object* known = PyDict_GetItem(call->frameworks->array_codes, array->dtype);
  if (!known || (array->flags & needed) != needed) return false;
  const uint32_t code = PyLong_AsLongLong(known);
  DLTensor* tensor = &argument->tensor;
  *tensor = (DLTensor){.data = array->data, .device = {kDLCPU, 0}};
  memcpy(&tensor->dtype, &code, sizeof code);
  if (!kfi_set_shape(argument, array->rank, array->shape)) return false;
  if (tensor->dtype.code == KF_DL_BLOCK) {
    return array->rank && array->flags & CONTIGUOUS &&
           (tensor->shape[array->rank - 1] *= KFI_BLOCK);
  }
  if (array->flags & CONTIGUOUS) return true;
  tensor->strides = argument->strides;
  for (int axis = 0; axis < array->rank; axis++) {
    tensor->strides[axis] = array->strides[axis] / (tensor->dtype.bits / 8);
  }
  return true;
}

static bool describe_tensor(const Call* call, Object* object, KfArgument* argument) {
  DLTensor* tensor = &argument->tensor;
  if (call->frameworks->exchange->describe(object, tensor)) return false;
  if (!kfi_set_shape(argument, tensor->ndim, tensor->shape)) return false;
  for (int axis = 0; tensor->strides && axis < tensor->ndim; axis++) {
    argument->strides[axis] = tensor->strides[axis];
  }
  tensor->strides = tensor->strides ? argument->strides : NULL;
  return tensor->device.device_type == kDLCPU || tensor->device.device_type == kDLCUDA;
}

// Whether something must see the call: a tracer, a dispatch mode, or forward-mode autograd.
static bool is_watched(const Call* call) {
  const Frameworks* torch = call->frameworks;
  return integer(PyObject_CallNoArgs(torch->count_modes)) != 0 ||
         integer(PyObject_GetAttr(torch->forward_ad, torch->level_name)) >= 0 ||
         (call->plan->route == DIRECT && !is_false(PyObject_CallNoArgs(torch->is_tracing)));
}

// A wrapper, as under `functionalize`, or a view of freed storage, lies at its offset from NULL.
// Asking takes time, so an address that is too high for an offset is believed.
static bool has_memory(const Call* call, Object* object, const DLTensor* tensor) {
  const uint64_t address = (uintptr_t)tensor->data + tensor->byte_offset;
  if (address >> 44) return true;
  Object* offset = call->frameworks->storage_offset(object, NULL);
  return offset && address > (uint64_t)integer(offset) * (tensor->dtype.bits / 8);
}

// False if the tensor needs a gradient that this call cannot record.
static bool note_gradient(Call* call, Object* object) {
  const Frameworks* torch = call->frameworks;
  if (call->gradient != NONE_REQUIRES || is_false(torch->requires_grad(object, NULL))) return true;
  if (PyErr_Occurred()) return false;
  call->gradient = is_false(PyObject_CallNoArgs(torch->is_grad_enabled)) ? DISABLED : NEEDED;
  return call->gradient == DISABLED ||
         (call->plan->record != NONE && is_false(PyObject_CallNoArgs(torch->is_transforming)));
}

static bool read_tensor(Call* call, Object* object, KfArgument* argument) {
  // Ahead of a device's key, the dispatcher has served modes and autograd, and resolved negations.
  if (call->plan->route != AT_DEVICE &&
      ((!call->has_torch && is_watched(call)) || !note_gradient(call, object) ||
       !is_false(call->frameworks->is_neg(object, NULL)))) {
    return false;
  }
  call->has_torch = true;
  return describe_tensor(call, object, argument) && has_memory(call, object, &argument->tensor);
}

static bool read_parameter(Call* call, int i) {
  const KfParameter* parameter = &call->op->parameters[i];
  KfArgument* argument = &call->arguments[i];
  Object* value = call->values[i];
  if (!parameter->is_tensor) {
    return read_scalar(call, parameter, value, call->args[i] = &argument->scalar);
  }
  call->args[i] = NULL;
  if (!value || value == NONE) return parameter->is_optional;
  const bool is_read = type_of(call, value) == call->frameworks->array
                           ? read_array(call, value, parameter->role != KF_INPUT, argument)
                           : is_torch(call, value) && read_tensor(call, value, argument);
  if (is_read && parameter->takes_bytes_as_blocks) kfi_read_as_blocks(&argument->tensor);
  call->args[i] = &argument->tensor;
  return is_read;
}

// ---- The outputs

static Object* tuple_of_integers(const int64_t* values, int count) {
  Object* tuple = PyTuple_New(count);
  for (int i = 0; tuple && i < count; i++)
    PyTuple_SetItem(tuple, i, PyLong_FromLongLong(values[i]));
  return tuple;
}

// Of the kind and on the device of the parameter `like`, if there is one.
static Object* new_output(const Call* call, int like, KfArgument* argument) {
  const Frameworks* frameworks = call->frameworks;
  const DLTensor* wanted = &argument->tensor;
  const bool for_torch = like >= 0 && is_torch(call, call->values[like]);
  uint32_t code;
  memcpy(&code, &wanted->dtype, sizeof code);
  Object *key = PyLong_FromLongLong(code), *shape = tuple_of_integers(wanted->shape, wanted->ndim);
  Object* dtypes = for_torch ? frameworks->tensor_dtypes : frameworks->array_dtypes;
  Object *dtype = key && shape ? PyDict_GetItem(dtypes, key) : NULL, *output = NULL;
  if (dtype && !for_torch) {
    output = PyObject_CallFunctionObjArgs(call->plan->empty_array, shape, dtype, NULL);
  } else if (dtype && call->arguments[like].tensor.device.device_type != kDLCPU) {
    Object* beside = call->values[like];
    output = PyObject_CallFunctionObjArgs(frameworks->empty_beside, beside, shape, dtype, NULL);
  } else if (dtype) {
    for (int64_t axis = wanted->ndim, stride = 1; axis--;) {
      argument->strides[axis] = stride;
      stride *= wanted->shape[axis] ? wanted->shape[axis] : 1;
    }
    Object* strides = tuple_of_integers(argument->strides, wanted->ndim);
    if (strides) {
      output = PyObject_CallFunctionObjArgs(frameworks->empty_on_cpu, shape, strides, dtype, NULL);
    }
    Py_DecRef(strides);
  }
  Py_DecRef(key), Py_DecRef(shape);
  return output;
}

// The call owns each output that this has put in `values`.
static bool make_outputs(Call* call, KfContext* context) {
  const KfOp* op = call->op;
  int like = -1;
  for (int i = op->positional; i--;) {
    if (!op->parameters[i].is_tensor || !call->args[i]) continue;
    if (like < 0 || !op->parameters[i].is_optional || op->parameters[like].is_optional) like = i;
  }
  for (int i = op->arguments; i < op->count; i++) {
    call->arguments[i].tensor.shape = call->arguments[i].shape;
    call->args[i] = &call->arguments[i].tensor;
  }
  if (op->infer(context, call->args) != KF_OK) return false;
  for (int i = op->arguments; i < op->count; i++) {
    KfArgument* argument = &call->arguments[i];
    Object* output = call->values[i] = new_output(call, like, argument);
    if (!output || !(type_of(call, output) == call->frameworks->array
                         ? read_array(call, output, true, argument)
                         : is_torch(call, output) && describe_tensor(call, output, argument))) {
      return false;
    }
  }
  return true;
}

// NULL becomes None.
static Object* tuple_of(Object* const* objects, ssize_t count) {
  Object* tuple = PyTuple_New(count);
  for (ssize_t i = 0; tuple && i < count; i++) {
    Object* item = objects[i] ? objects[i] : NONE;
    Py_IncRef(item);
    PyTuple_SetItem(tuple, i, item);
  }
  return tuple;
}

// `record` takes the inputs, and then a tuple with a value or None for every parameter.
static Object* recorded(const Call* call) {
  const int inputs = call->op->positional;
  Object* given[inputs + 1];
  memcpy(given, call->values, inputs * sizeof *given);
  Object* values = given[inputs] = tuple_of(call->values, call->op->count);
  Object* tuple = values ? tuple_of(given, inputs + 1) : NULL;
  Object* result = tuple ? PyObject_Call(call->plan->record, tuple, NULL) : NULL;
  Py_DecRef(values), Py_DecRef(tuple);
  return result;
}

static Object* result_of(const Call* call) {
  if (call->gradient == NEEDED) return recorded(call);
  const int first = call->op->arguments, count = call->op->count - first;
  if (count > 1) return tuple_of(call->values + first, count);
  Object* result = count ? call->values[first] : NONE;
  Py_IncRef(result);
  return result;
}

// ---- The call

// Gives the context PyTorch's stream and threads, and tells autograd of the tensors that change.
static bool follow_torch(const Call* call, int given, KfContext* context) {
  const Frameworks* torch = call->frameworks;
  Object* written[given];
  int count = 0;
  DLDevice device = {kDLCPU, 0};
  for (int i = 0; i < given; i++) {
    const KfParameter* parameter = &call->op->parameters[i];
    if (!parameter->is_tensor || !call->args[i] || !is_torch(call, call->values[i])) continue;
    device = call->arguments[i].tensor.device;
    if (parameter->role != KF_INPUT) written[count++] = call->values[i];
  }
  if (device.device_type == kDLCUDA) {
    if (torch->exchange->current_stream(kDLCUDA, device.device_id, &context->stream)) return false;
  } else if (call->plan->route != DIRECT && !context->threads) {
    context->threads = integer(PyObject_CallNoArgs(torch->count_threads));
  }
  Object* tuple = count ? tuple_of(written, count) : NULL;
  if (tuple) Py_DecRef(PyObject_CallFunctionObjArgs(torch->mark_changed, tuple, NULL));
  Py_DecRef(tuple);
  return !PyErr_Occurred();
}

// False if no kernel has run. Otherwise it sets the result, which is NULL for an exception.
static bool attempt(Call* call, Object** result) {
  const KfOp* op = call->op;
  const int given =
      op->count > op->arguments && call->values[op->arguments] ? op->count : op->arguments;
  for (int i = 0; i < given; i++) {
    if (!read_parameter(call, i)) return false;
  }
  KfContext context = KF_CONTEXT_INIT;
  context.threads = call->plan->threads;
  int32_t status = KF_UNSUPPORTED;
  if ((given == op->count || make_outputs(call, &context)) &&
      (!call->has_torch || follow_torch(call, given, &context))) {
    void* thread = PyEval_SaveThread();
    status = op->run(&context, call->args);
    PyEval_RestoreThread(thread);
  }
  const bool failed =
      status == KF_OUT_OF_MEMORY || status == KF_DEVICE_ERROR || status == KF_BAD_VALUE;
  if (failed) *result = PyObject_CallFunction(call->plan->refuse, "yi", context.error, status);
  if (status == KF_OK) *result = result_of(call);
  for (int i = given; i < op->count; i++) Py_DecRef(call->values[i]);
  return failed || status == KF_OK;
}

static Object* pass_on(Object* function, Object* const* given, ssize_t count, Object* keywords) {
  Object *positional = tuple_of(given, count), *named = PyDict_New(), *result = NULL;
  bool is_ready = positional && named;
  for (ssize_t k = 0; is_ready && keywords && k < PyTuple_Size(keywords); k++) {
    is_ready = !PyDict_SetItem(named, PyTuple_GetItem(keywords, k), given[count + k]);
  }
  if (is_ready) result = PyObject_Call(function, positional, named);
  Py_DecRef(positional), Py_DecRef(named);
  return result;
}

// METH_FASTCALL | METH_KEYWORDS. `self` is the bytes of a Plan.
KF_EXPORT Object* kf_host2_python(Object* self, Object* const* given, ssize_t count,
                                  Object* keywords) {
  const Plan* plan = (const Plan*)PyBytes_AsString(self);
  const KfOp* op = &kfi_ops[plan->op];
  Object *values[op->count], *result;
  KfArgument arguments[op->count];
  void* args[op->count];
  Call call = {plan, plan->frameworks, op, values, arguments, args, false, NONE_REQUIRES};
  if (bind(&call, given, count, keywords) && attempt(&call, &result)) return result;
  PyErr_Clear();  // The other way meets the same problem, and explains it.
  return pass_on(plan->otherwise, given, count, keywords);
}
