// Views of torch tensors through DLPack's C exchange API, with no link to torch.
#pragma once

#include <pybind11/pybind11.h>

#include <optional>
#include <string_view>

#include "kernels/common/tensor.h"

namespace warpkiln::binding {

namespace py = pybind11;

// `name` is the argument's name, for errors. The view lives no longer than `tensor`.
TensorView View(py::handle tensor, const char* name);
std::optional<TensorView> OptionalView(py::handle tensor, const char* name);

// A bool, or anything that stands for one, such as 0 and 1.
bool Flag(py::handle value, const char* name);

int64_t Integer(py::handle value, const char* name);

// The `kernel` argument: empty for None.
std::string_view KernelName(py::handle kernel);

// What torch calls cuda:index, which is an AMD GPU if torch is built for ROCm.
Device GpuOfIndex(int index);

// torch's current stream on a GPU.
Stream CurrentStream(Device device);

// A workspace from torch's allocator, on the device of `like`, made only if the op asks for it.
// `owner` holds it. The allocator orders its reuse on the current stream.
Workspace LazyWorkspace(py::handle like, py::object& owner);

// Whether this thread is inside `_C.validate`, whose tensors are descriptions with no memory.
bool IsOnlyValidating();

// Runs an op and returns true. For CPU tensors and for descriptions it only validates.
template <class Args>
bool RunOrValidate(void (*op)(const Args&, Stream), const Args& args, Device device) {
  const bool runs = !device.is_cpu() && !IsOnlyValidating();
  runs ? op(args, CurrentStream(device)) : Validate(args);
  return runs;
}

}  // namespace warpkiln::binding
