"""Whole models: entry points in C++ that call kernels, some given and some compiled here."""
