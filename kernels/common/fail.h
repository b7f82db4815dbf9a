// Builds error messages and throws them.
#pragma once

#include <sstream>
#include <string>

#include "kernels/common/errors.h"

namespace warpkiln {

template <class... Parts>
std::string Concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class Error, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void Fail(const Parts&... parts) {
  throw Error(Concat(parts...));
}

// For faults that are not the caller's: the exception carries the place and a stack trace.
[[noreturn]] void FailInternally(const std::string& message, const char* file = __builtin_FILE(),
                                 int line = __builtin_LINE());

}  // namespace warpkiln
