// What each vendor's runtime does for launch.cc.
#pragma once

#include "kernels/runtime/launch.h"

namespace warpkiln::internal {

struct Vendor {
  DeviceFacts (*query_facts)(int index);
  // Makes a device current, and returns the one to go back to, or -1.
  int (*enter)(int index);
  void (*leave)(int restore) noexcept;
  void (*launch)(KernelEntry&, const LaunchShape&, const void* params, Stream);
};

// Each exists only in a build that selects one of its architectures.
extern const Vendor kNvidia, kAmd;

// The AMD GPU of this thread's innermost DeviceGuard, or -1.
int CurrentAmdIndex();

}  // namespace warpkiln::internal
