// One function an op, each in its own file. A bound op takes every argument by position and writes
// into tensors that Python allocated. It returns true if it ran on the GPU; CPU tensors are only
// validated, and Python then runs the reference.
#pragma once

#include <pybind11/pybind11.h>

namespace warpkiln::binding {

void BindCausalConv1d(pybind11::module_& module);
void BindLayer(pybind11::module_& module);
void BindProducts(pybind11::module_& module);
void BindQuantize(pybind11::module_& module);
void BindSsu(pybind11::module_& module);
void BindTensors(pybind11::module_& module);

}  // namespace warpkiln::binding
