"""Translates straight-line, predicated PTX, as inline assembly holds, into portable LLVM IR."""
