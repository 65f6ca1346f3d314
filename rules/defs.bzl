"""The rules for kernels: `load("@kforge//rules:defs.bzl", "kernel", "op")`."""

load("//rules/cc:compiler.bzl", _cc_compiler = "cc_compiler")
load("//rules/cuda:spills.bzl", _cuda_spill_test = "cuda_spill_test")
load("//rules/kernel:kernel.bzl", _kernel = "kernel")
load("//rules/kernel:op.bzl", _op = "op")
load("//rules/mlir:toolchain.bzl", _mlir_pipeline = "mlir_pipeline")
load("//rules/model:checkpoint.bzl", _quantized_checkpoint = "quantized_checkpoint")
load("//rules/model:model.bzl", _model = "model")
load("//rules/model:wheel.bzl", _model_wheel = "model_wheel")
load("//rules/onnx:custom_op.bzl", _onnx_custom_op = "onnx_custom_op", _onnx_custom_op_test = "onnx_custom_op_test")
load("//rules/onnx:model.bzl", _onnx_model = "onnx_model")
load("//rules/onnx:node.bzl", _onnx_node = "onnx_node")
load("//rules/onnx:rewrite.bzl", _onnx_rewrite = "onnx_rewrite")
load("//rules/ship:hub.bzl", _hub_kernel = "hub_kernel")
load("//rules/ship:library.bzl", _kernel_library = "kernel_library")
load("//rules/ship:wheel.bzl", _kernel_wheel = "kernel_wheel")
load("//rules/tuning:matrix.bzl", _tuning_matrix = "tuning_matrix")

cc_compiler = _cc_compiler
cuda_spill_test = _cuda_spill_test
hub_kernel = _hub_kernel
kernel = _kernel
kernel_library = _kernel_library
kernel_wheel = _kernel_wheel
model = _model
model_wheel = _model_wheel
mlir_pipeline = _mlir_pipeline
onnx_custom_op = _onnx_custom_op
onnx_custom_op_test = _onnx_custom_op_test
onnx_model = _onnx_model
onnx_node = _onnx_node
onnx_rewrite = _onnx_rewrite
op = _op
quantized_checkpoint = _quantized_checkpoint
tuning_matrix = _tuning_matrix
