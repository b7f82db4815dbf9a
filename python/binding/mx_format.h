// The names that Python gives the Microscaling formats.
#pragma once

#include <pybind11/pybind11.h>

#include <optional>

#include "kernels/common/fail.h"
#include "kernels/quantize/quantize.h"

namespace warpkiln::binding {

// Empty for None. `name` is the argument's name, for errors.
inline std::optional<MxFormat> OptionalFormat(pybind11::handle format, const char* name) {
  if (format.is_none()) return std::nullopt;
  if (PyUnicode_Check(format.ptr())) {
    const auto text = format.cast<std::string_view>();
    if (text == "e2m1") return MxFormat::kE2M1;
    if (text == "e4m3") return MxFormat::kE4M3;
    if (text == "e5m2") return MxFormat::kE5M2;
    if (text == "nvfp4") return MxFormat::kNvfp4;
  }
  Fail<ValueError>(name, " is ", pybind11::repr(format).cast<std::string>(),
                   ", expected 'e2m1', 'e4m3' or 'e5m2', or 'nvfp4' for weights");
}

}  // namespace warpkiln::binding
