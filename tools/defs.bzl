"""The rules that BUILD files load. docs/building.md describes them."""

load("//tools/cuda:library.bzl", _cuda_library = "cuda_library")
load("//tools/cuda:toolkit.bzl", _cuda_toolkit = "cuda_toolkit")
load("//tools/hip:library.bzl", _hip_library = "hip_library")
load("//tools/hip:toolkit.bzl", _hip_toolkit = "hip_toolkit")
load("//tools/python:binary.bzl", _python_binary = "python_binary")
load("//tools/python:extension.bzl", _python_extension = "python_extension")
load("//tools/python:library.bzl", _python_library = "python_library")
load("//tools/python:pytest.bzl", _pytest_test = "pytest_test")
load(":cc.bzl", _cc_library = "cc_library", _cc_test = "cc_test")
load(":gpu_library.bzl", _gpu_library = "gpu_library")

cc_library = _cc_library
cc_test = _cc_test
cuda_library = _cuda_library
cuda_toolkit = _cuda_toolkit
gpu_library = _gpu_library
hip_library = _hip_library
hip_toolkit = _hip_toolkit
pytest_test = _pytest_test
python_binary = _python_binary
python_extension = _python_extension
python_library = _python_library
