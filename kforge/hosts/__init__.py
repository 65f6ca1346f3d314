"""Takes checked kernels to other programs: ONNX Runtime, Python and .NET."""
