#include "kernels/runtime/launch.h"

#include <mutex>
#include <utility>

#include "kernels/build_config.h"
#include "kernels/common/fail.h"
#include "kernels/runtime/vendor.h"

namespace warpkiln {
namespace {

using internal::kMaxDevices;
using Kind = Device::Kind;

thread_local int amd_index = -1;

const internal::Vendor& VendorOf(Kind kind) {
#ifdef WARPKILN_CUDA
  if (kind == Kind::kCuda) return internal::kNvidia;
#endif
#ifdef WARPKILN_HIP
  if (kind == Kind::kRocm) return internal::kAmd;
#endif
  if (kind == Kind::kCpu) Fail<ValueError>("the device is cpu, expected a GPU");
  Fail<UnsupportedError>("this build of warpkiln has no kernel for ",
                         kind == Kind::kRocm ? "an AMD" : "an NVIDIA",
                         " GPU: it is built for " WARPKILN_ARCHS);
}

}  // namespace

std::string DeviceFacts::ArchName() const { return gfx ? Concat("gfx", gfx) : Concat("sm_", arch); }

void FailForArch(std::string_view arch) {
  Fail<UnsupportedError>("this build of warpkiln has no kernel for ",
                         arch.starts_with("sm") ? "an " : "a ", arch, " GPU");
}

const DeviceFacts& FactsOf(Device device) {
  struct Entry {
    DeviceFacts facts;
    std::atomic<bool> known;
  };
  static Entry entries[2][kMaxDevices];
  static std::mutex mutex;
  const internal::Vendor& vendor = VendorOf(device.kind);
  if (device.index < 0 || device.index >= kMaxDevices) {
    Fail<ValueError>("the device index is ", device.index, ", expected 0 to ", kMaxDevices - 1);
  }
  Entry& entry = entries[device.kind == Kind::kRocm][device.index];
  if (!entry.known) {
    const std::lock_guard lock(mutex);
    if (!entry.known) entry.facts = vendor.query_facts(device.index);
    entry.known = true;
  }
  return entry.facts;
}

DeviceGuard::DeviceGuard(Device device)
    : restore_{device.kind, VendorOf(device.kind).enter(device.index)},
      outer_amd_index_(std::exchange(amd_index, device.kind == Kind::kRocm ? device.index : -1)) {}

DeviceGuard::~DeviceGuard() {
  amd_index = outer_amd_index_;
  if (restore_.index >= 0) VendorOf(restore_.kind).leave(restore_.index);
}

int internal::CurrentAmdIndex() { return amd_index; }

void internal::Launch(KernelEntry& kernel, const LaunchShape& shape, const void* params,
                      Stream stream) {
  VendorOf(amd_index < 0 ? Kind::kCuda : Kind::kRocm).launch(kernel, shape, params, stream);
}

}  // namespace warpkiln
