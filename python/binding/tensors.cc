#include "python/binding/tensors.h"

#include <pybind11/stl.h>

#include <vector>

#include "dlpack/dlpack.h"
#include "kernels/common/fail.h"
#include "python/binding/ops.h"

namespace warpkiln::binding {
namespace {

// The tensor has no memory that DLPack can point at. torch's dispatcher may know what to do.
struct NoDataError : ValueError {
  using ValueError::ValueError;
};

thread_local bool only_validating = false;

struct Torch {
  PyTypeObject* tensor_type;
  PyTypeObject* parameter_type;
  py::handle is_neg;
  PyObject* requires_grad;  // The name.
  const DLPackExchangeAPI* exchange;
  py::handle uint8;
};

// The package has imported torch by now, so this takes no lock but the GIL.
const Torch& GetTorch() {
  static const Torch torch = [] {
    const py::module_ module = py::module_::import("torch");
    py::object type = module.attr("Tensor");
    const py::object capsule = py::getattr(type, "__dlpack_c_exchange_api__", py::none());
    if (!PyCapsule_CheckExact(capsule.ptr())) {
      Fail<UnsupportedError>(
          "warpkiln needs torch 2.10 or later, which on Iluvatar means CoreX 4.5");
    }
    py::object parameter = module.attr("nn").attr("Parameter"), is_neg = type.attr("is_neg");
    return Torch{reinterpret_cast<PyTypeObject*>(type.release().ptr()),
                 reinterpret_cast<PyTypeObject*>(parameter.release().ptr()),
                 is_neg.release(),
                 PyUnicode_InternFromString("requires_grad"),
                 capsule.cast<py::capsule>().get_pointer<DLPackExchangeAPI>(),
                 py::object(module.attr("uint8")).release()};
  }();
  return torch;
}

DType ToDType(DLDataType type) {
  static constexpr struct {
    uint8_t code, bits;
    DType dtype;
  } kTypes[] = {
      {kDLFloat, 32, DType::kFloat32},     {kDLBfloat, 16, DType::kBFloat16},
      {kDLFloat8_e4m3fn, 8, DType::kE4M3}, {kDLFloat, 16, DType::kFloat16},
      {kDLInt, 32, DType::kInt32},         {kDLInt, 64, DType::kInt64},
      {kDLInt, 16, DType::kInt16},         {kDLInt, 8, DType::kInt8},
      {kDLUInt, 8, DType::kUInt8},         {kDLFloat8_e8m0fnu, 8, DType::kE8M0},
      {kDLFloat8_e5m2, 8, DType::kE5M2},   {kDLFloat8_e4m3fnuz, 8, DType::kE4M3Fnuz},
      {kDLFloat, 64, DType::kFloat64},     {kDLBool, 8, DType::kBool},
  };
  for (const auto& known : kTypes) {
    if (type.code == known.code && type.bits == known.bits && type.lanes == 1) return known.dtype;
  }
  if (type.code == kDLFloat4_e2m1fn && type.lanes == 2) return DType::kE2M1x2;
  return DType::kOther;
}

Device ToDevice(DLDevice device) {
  if (device.device_type == kDLCPU) return {Device::Kind::kCpu, 0};
  return {device.device_type == kDLROCM ? Device::Kind::kRocm : Device::Kind::kCuda,
          device.device_id};
}

[[noreturn]] void FailForPlace(py::handle tensor, const char* name) {
  Fail<NoDataError>(name, " is a ", py::str(tensor.attr("layout")).cast<std::string>(), " ",
                    Py_TYPE(tensor.ptr())->tp_name, " on ",
                    py::str(tensor.attr("device")).cast<std::string>(),
                    ", expected a dense tensor with data on cpu or cuda");
}

// A tensor with no storage gives its offset as its address, which is null only if that is 0.
bool LacksStorage(py::handle tensor, const TensorView& view) {
  const auto address = reinterpret_cast<uintptr_t>(view.data);
  // Memory is nearly always mapped higher than any offset, which saves the call into torch.
  if (address >> 44 || view.numel() == 0) return false;
  const auto offset = tensor.attr("storage_offset")().cast<uintptr_t>();
  return !address || address == offset * tensor.attr("itemsize").cast<uintptr_t>();
}

bool IsTrue(PyObject* new_reference) {
  if (!new_reference) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(new_reference).ptr() == Py_True;
}

// Whether each tensor among the arguments means just what its memory holds. A subclass may not, and
// nor does a lazily negated view, whose sign DLPack drops. Only complex tensors can be conjugate.
bool ArePlain(const py::tuple& args, bool grad_is_enabled) {
  const Torch& torch = GetTorch();
  for (py::handle arg : args) {
    PyObject* object = arg.ptr();
    if (Py_IS_TYPE(object, torch.tensor_type) || Py_IS_TYPE(object, torch.parameter_type)) {
      if (IsTrue(PyObject_Vectorcall(torch.is_neg.ptr(), &object, 1, nullptr))) return false;
      if (grad_is_enabled && IsTrue(PyObject_GetAttr(object, torch.requires_grad))) return false;
    } else if (object != Py_None && PyObject_TypeCheck(object, torch.tensor_type)) {
      return false;
    }
  }
  return true;
}

// `like` lends its dtype. A `gpu` of None is the CPU.
TensorView Describe(py::handle like, const std::vector<int64_t>& shape,
                    const std::vector<int64_t>& strides, std::optional<int> gpu,
                    uintptr_t address) {
  return {reinterpret_cast<void*>(address), View(like, "like").dtype,
          Dims(shape.data(), int(shape.size())), Dims(strides.data(), int(strides.size())),
          gpu ? GpuOfIndex(*gpu) : Device{Device::Kind::kCpu, 0}};
}

void ValidateOnly(const py::function& op, const py::tuple& args) {
  struct Scope {
    Scope() { only_validating = true; }
    ~Scope() { only_validating = false; }
  } scope;
  op(*args);
}

}  // namespace

bool IsOnlyValidating() { return only_validating; }

TensorView View(py::handle tensor, const char* name) {
  const Torch& torch = GetTorch();
  if (!PyObject_TypeCheck(tensor.ptr(), torch.tensor_type)) {
    if (only_validating && py::isinstance<TensorView>(tensor)) return tensor.cast<TensorView>();
    Fail<TypeError>(name, " is a ", Py_TYPE(tensor.ptr())->tp_name, ", expected a torch.Tensor");
  }
  DLTensor source;
  if (torch.exchange->dltensor_from_py_object_no_sync(tensor.ptr(), &source) != 0) {
    PyErr_Clear();
    FailForPlace(tensor, name);
  }
  const DLDeviceType type = source.device.device_type;
  if (type != kDLCUDA && type != kDLROCM && type != kDLCPU) FailForPlace(tensor, name);
  if (source.ndim > Dims::kMaxRank) {
    Fail<ValueError>(name, " has ", source.ndim, " dimensions, expected at most ", Dims::kMaxRank);
  }
  const TensorView view{static_cast<char*>(source.data) + source.byte_offset, ToDType(source.dtype),
                        Dims(source.shape, source.ndim), Dims(source.strides, source.ndim),
                        ToDevice(source.device)};
  if (LacksStorage(tensor, view)) {
    Fail<NoDataError>(name, " has no storage, expected a tensor with data");
  }
  return view;
}

std::optional<TensorView> OptionalView(py::handle tensor, const char* name) {
  if (tensor.is_none()) return std::nullopt;
  return View(tensor, name);
}

bool Flag(py::handle value, const char* name) {
  if (!PyLong_Check(value.ptr())) {
    Fail<TypeError>(name, " is a ", Py_TYPE(value.ptr())->tp_name, ", expected a bool");
  }
  return PyObject_IsTrue(value.ptr());
}

int64_t Integer(py::handle value, const char* name) {
  if (!PyLong_Check(value.ptr())) {
    Fail<TypeError>(name, " is a ", Py_TYPE(value.ptr())->tp_name, ", expected an int");
  }
  int overflow;
  const int64_t result = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (overflow) Fail<ValueError>(name, " is out of range, expected an int of 64 bits");
  return result;
}

std::string_view KernelName(py::handle kernel) {
  if (kernel.is_none()) return {};
  if (!PyUnicode_Check(kernel.ptr())) {
    Fail<TypeError>("kernel is a ", Py_TYPE(kernel.ptr())->tp_name, ", expected a str or None");
  }
  const auto name = kernel.cast<std::string_view>();
  if (name.empty()) Fail<ValueError>("kernel is '', expected a kernel's name or None");
  return name;
}

Device GpuOfIndex(int index) {
  const bool rocm = !py::module_::import("torch.version").attr("hip").is_none();
  return {rocm ? Device::Kind::kRocm : Device::Kind::kCuda, index};
}

Stream CurrentStream(Device device) {
  if (only_validating) FailInternally("an op that is only to be validated asked for a stream");
  Stream stream = nullptr;
  const DLDeviceType type = device.kind == Device::Kind::kRocm ? kDLROCM : kDLCUDA;
  if (GetTorch().exchange->current_work_stream(type, device.index, &stream) != 0) {
    throw py::error_already_set();
  }
  return stream;
}

Workspace LazyWorkspace(py::handle like, py::object& owner) {
  return {.allocate = [like, &owner](size_t bytes) {
    owner = like.attr("new_empty")(bytes, py::arg("dtype") = GetTorch().uint8);
    return View(owner, "workspace").data;
  }};
}

void BindTensors(py::module_& module) {
  py::register_local_exception<NoDataError>(module, "NoDataError", PyExc_ValueError);
  py::class_<TensorView>(module, "TensorDescription", py::module_local()).def(py::init(&Describe));
  module.def("are_plain", &ArePlain);
  module.def("validate", &ValidateOnly);
}

}  // namespace warpkiln::binding
