"""Rewrites a GPU's LLVM IR so that it runs on this machine, against ../runtime."""
