// Shape inference, as a model loads. It refuses nothing: the entry point does, when the node runs.
#include "rules/onnx/ort.h"

struct KfShapes {
  const OrtApi* api;
  const KfOperator* spec;  // of this name, but perhaps not of the node's types
  OrtShapeInferContext* context;
  OrtStatus* status;
};

typedef struct {
  ONNXTensorElementDataType type;
  int rank;  // -1 if it is unknown, or not what the signature says
  KfSize sizes[KF_MAX_RANK];
} Shape;

static Shape shape_of(KfShapes* shapes, int index) {
  const OrtApi* api = shapes->api;
  const KfParameter* parameter = &shapes->spec->parameters[index];
  Shape shape = {.rank = -1};
  OrtTensorTypeAndShapeInfo* info;  // belongs to the context
  size_t rank;
  int64_t values[KF_MAX_RANK];
  const char* symbols[KF_MAX_RANK] = {0};
  const bool is_read = kfo_succeeds(api, api->ShapeInferContext_GetInputTypeShape(
                                             shapes->context, parameter->input, &info)) &&
                       kfo_succeeds(api, api->GetTensorElementType(info, &shape.type)) &&
                       kfo_succeeds(api, api->GetDimensionsCount(info, &rank)) &&
                       rank <= KF_MAX_RANK &&
                       kfo_succeeds(api, api->GetDimensions(info, values, rank)) &&
                       kfo_succeeds(api, api->GetSymbolicDimensions(info, symbols, rank));
  // The runtime describes a tensor of unknown rank as one of rank 0.
  if (!is_read || rank == 0) return shape;

  for (size_t axis = 0; axis < rank; axis++) {
    const char* symbol = symbols[axis] && *symbols[axis] ? symbols[axis] : NULL;
    shape.sizes[axis] = (KfSize){values[axis] >= 0, values[axis], symbol};
  }
  if (parameter->quantised && shape.type == ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8) {
    if (--rank == 0) return shape;
    KfSize* blocks = &shape.sizes[rank - 1];
    *blocks = kfo_computed(blocks->known, (kfi_wide)blocks->value * KF_BLOCK_WEIGHTS);
  }
  const int extra = (int)rank - parameter->rank;
  if (parameter->folded ? extra >= -1 : extra == 0) shape.rank = (int)rank;
  return shape;
}

KfSize kfo_extent(KfShapes* shapes, int index, int axis) {
  const Shape shape = shape_of(shapes, index);
  if (shape.rank < 0) return (KfSize){0};
  const int extra = shape.rank - shapes->spec->parameters[index].rank;
  if (axis > 0 || extra == 0) return shape.sizes[axis + extra];
  KfSize product = {true, 1};
  for (int i = 0; i <= extra; i++) {
    const KfSize size = shape.sizes[i];
    product = kfo_computed(product.known && size.known, (kfi_wide)product.value * size.value);
  }
  return product;
}

KfSize kfo_scalar(KfShapes* shapes, int index) {
  const OrtApi* api = shapes->api;
  const KfParameter* parameter = &shapes->spec->parameters[index];
  if (parameter->role != KF_ATTRIBUTE) return (KfSize){0};
  const OrtOpAttr* attribute = NULL;
  OrtStatus* absent =
      api->ShapeInferContext_GetAttribute(shapes->context, parameter->name, &attribute);
  if (!kfo_succeeds(api, absent) || !attribute) {
    return (KfSize){parameter->has_default, parameter->fallback.whole};
  }
  int64_t value = 0;
  size_t size;
  OrtStatus* status = api->ReadOpAttr(attribute, ORT_OP_ATTR_INT, &value, sizeof value, &size);
  return (KfSize){kfo_succeeds(api, status), value};
}

static OrtStatus* describe(KfShapes* shapes, OrtTensorTypeAndShapeInfo* info, int output,
                           const Shape* shape) {
  static unsigned unnamed;
  const OrtApi* api = shapes->api;
  int64_t values[KF_MAX_RANK];
  const char* symbols[KF_MAX_RANK];
  char names[KF_MAX_RANK][48];
  for (int axis = 0; axis < shape->rank; axis++) {
    const KfSize size = shape->sizes[axis];
    const bool known = size.known && size.value >= 0;
    values[axis] = known ? size.value : -1;
    symbols[axis] = known ? "" : size.symbol;
    if (!symbols[axis]) {
      // Without a name, the runtime would take -1 for the size. Equal names promise equal sizes, so
      // the counter's address keeps those of two libraries apart.
      snprintf(names[axis], sizeof names[axis], "unknown_%tx_%u", (ptrdiff_t)&unnamed,
               __atomic_fetch_add(&unnamed, 1, __ATOMIC_RELAXED));
      symbols[axis] = names[axis];
    }
  }
  KFO_TRY(api->SetTensorElementType(info, shape->type));
  KFO_TRY(api->SetDimensions(info, values, shape->rank));
  KFO_TRY(api->SetSymbolicDimensions(info, symbols, shape->rank));
  return api->ShapeInferContext_SetOutputTypeShape(shapes->context, output, info);
}

void kfo_set_shape(KfShapes* shapes, int index, const KfSize* sizes, int like) {
  const KfParameter* parameters = shapes->spec->parameters;
  const KfParameter* parameter = &parameters[index];
  Shape shape = {0};
  if (like >= 0) {
    shape = shape_of(shapes, like);
    if (shape.rank < 0) return;
    shape.rank -= parameters[like].rank - 1;
  }
  if (shapes->status || shape.rank + parameter->rank > KF_MAX_RANK) return;
  for (int axis = like >= 0; axis < parameter->rank; axis++)
    shape.sizes[shape.rank++] = sizes[axis];
  shape.type = parameter->typed_like >= 0
                   ? shape_of(shapes, parameter->typed_like).type
                   : (ONNXTensorElementDataType)kfo_types[shapes->spec->types[index]].onnx;

  OrtTensorTypeAndShapeInfo* info;
  shapes->status = shapes->api->CreateTensorTypeAndShapeInfo(&info);
  if (shapes->status) return;
  shapes->status = describe(shapes, info, parameter->output, &shape);
  shapes->api->ReleaseTensorTypeAndShapeInfo(info);
}

OrtStatus* kfo_infer_shapes(const OrtCustomOp* op, OrtShapeInferContext* context) {
  const KfCustomOp* custom = (const KfCustomOp*)op;
  KfShapes shapes = {custom->api, custom->spec, context};
  custom->spec->shapes(&shapes);
  return shapes.status;
}
