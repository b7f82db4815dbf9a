// warpkiln._C
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "kernels/build_config.h"
#include "kernels/common/errors.h"
#include "kernels/common/log.h"
#include "kernels/runtime/device_facts.h"
#include "python/binding/ops.h"
#include "python/binding/tensors.h"

namespace py = pybind11;

namespace warpkiln::binding {
namespace {

void BindErrors(py::module_& module) {
  auto& unsupported = py::register_local_exception<UnsupportedError>(module, "UnsupportedError",
                                                                     PyExc_RuntimeError);
  unsupported.attr("__module__") = "warpkiln";
  unsupported.doc() = "This build has no kernel for the GPU, or the driver cannot run it.";
  // ValueError needs no entry: pybind11 maps its base, std::invalid_argument.
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(thrown);
    } catch (const TypeError& error) {
      py::set_error(PyExc_TypeError, error.what());
    }
  });
}

void BindDeviceFacts(py::module_& module) {
  py::class_<DeviceFacts>(module, "DeviceFacts", py::module_local())
      .def(py::init<int, int, int, int, int, int, int>(), py::arg("arch"), py::arg("sm_count"),
           py::arg("shared_bytes_per_block"), py::arg("shared_bytes_per_sm"), py::arg("l2_bytes"),
           py::arg("dram_gb_per_s"), py::arg("gfx") = 0);
  module.def("device_facts", [](int index) { return FactsOf(GpuOfIndex(index)); });
}

}  // namespace

PYBIND11_MODULE(_C, module) {
  module.attr("ARCHS") = WARPKILN_ARCHS;
  BindErrors(module);
  BindDeviceFacts(module);
  BindTensors(module);
  module.def("start_recording_kernels", &StartRecordingKernels);
  module.def("stop_recording_kernels", &StopRecordingKernels);
  BindCausalConv1d(module);
  BindLayer(module);
  BindProducts(module);
  BindQuantize(module);
  BindSsu(module);
}

}  // namespace warpkiln::binding
