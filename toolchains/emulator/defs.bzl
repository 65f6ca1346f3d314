"""What users' own rules load to compile CUDA for the emulator."""

load("//rules/cuda:emulator.bzl", _EMULATOR_ATTRS = "EMULATOR_ATTRS", _emulated_object = "emulated_object")

EMULATOR_ATTRS = _EMULATOR_ATTRS
emulated_object = _emulated_object
