// Lays buffers out in a workspace.
#pragma once

#include "kernels/common/fail.h"
#include "kernels/common/math.h"
#include "kernels/common/tensor.h"

namespace warpkiln {

inline constexpr size_t kWorkspaceAlignment = 256;

// Hands out consecutive buffers. With no base it only measures them.
class Arena {
 public:
  explicit Arena(void* base = nullptr) : base_(reinterpret_cast<uintptr_t>(base)) {}

  void* Take(size_t bytes) {
    const uintptr_t address = base_ + used_;
    used_ += RoundUp(bytes, kWorkspaceAlignment);
    return reinterpret_cast<void*>(address);
  }

  size_t used() const { return used_; }

 private:
  uintptr_t base_;
  size_t used_ = 0;
};

// The caller's buffer, or a new one from the caller's allocator.
inline void* Acquire(const Workspace& workspace, size_t bytes) {
  if (bytes == 0) return nullptr;
  const bool fits = workspace.data && workspace.bytes >= bytes;
  if (!fits && !workspace.allocate) {
    Fail<ValueError>("workspace has ", workspace.data ? workspace.bytes : 0, " bytes, expected ",
                     bytes);
  }
  void* data = fits ? workspace.data : workspace.allocate(bytes);
  if (!data || reinterpret_cast<uintptr_t>(data) % kWorkspaceAlignment) {
    Fail<ValueError>("workspace starts at ", data, ", expected an address aligned to ",
                     kWorkspaceAlignment, " bytes");
  }
  return data;
}

}  // namespace warpkiln
