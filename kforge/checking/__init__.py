"""Holds a built kernel to its op: cases, references, bounds, and a verdict."""
