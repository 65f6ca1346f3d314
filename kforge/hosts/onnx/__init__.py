"""Tools that the ONNX rules run: custom op tables, their check, and models."""
