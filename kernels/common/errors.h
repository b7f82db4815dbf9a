// What an op throws when it refuses a call. Nothing has been launched or written by then.
// A failure of the GPU runtime itself is a plain std::runtime_error with a stack trace.
#pragma once

#include <stdexcept>

namespace warpkiln {

// An argument has the wrong dtype.
struct TypeError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

// An argument has the wrong shape, device or value.
struct ValueError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

// This build has no kernel for the GPU, or the driver cannot run it.
struct UnsupportedError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace warpkiln
