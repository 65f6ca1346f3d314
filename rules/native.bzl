"""The rules that BUILD files have without a `load`, and .bzl files as `native.*`."""

load("//rules/cc:binary.bzl", _cc_binary = "cc_binary")
load("//rules/cc:cc.bzl", _CcInfo = "CcInfo")
load("//rules/cc:library.bzl", _cc_import = "cc_import", _cc_library = "cc_library")
load("//rules/cuda:library.bzl", _cuda_library = "cuda_library")
load("//rules/cuda:test.bzl", _cc_test = "cc_test")
load("//rules/general:filegroup.bzl", _filegroup = "filegroup")
load("//rules/general:genrule.bzl", _genrule = "genrule")
load(
    "//rules/general:sh.bzl",
    _sh_binary = "sh_binary",
    _sh_library = "sh_library",
    _sh_test = "sh_test",
)
load(
    "//rules/python:python.bzl",
    _PyInfo = "PyInfo",
    _py_binary = "py_binary",
    _py_library = "py_library",
    _py_test = "py_test",
)

CcInfo = _CcInfo
PyInfo = _PyInfo

cc_binary = _cc_binary
cc_import = _cc_import
cc_library = _cc_library
cc_test = _cc_test
cuda_library = _cuda_library
cuda_objects = _cuda_library
filegroup = _filegroup
genrule = _genrule
py_binary = _py_binary
py_library = _py_library
py_test = _py_test
sh_binary = _sh_binary
sh_library = _sh_library
sh_test = _sh_test
