"""Contractions on a GPU: tiles in shared memory, sums in registers, and tensor cores."""
