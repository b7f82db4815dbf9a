// Stand-ins, in the workspace, for the tensors that a kernel cannot use as they are.
#pragma once

#include <optional>

#include "kernels/common/workspace.h"
#include "kernels/gemm/gemm.h"
#include "kernels/gemm/variant.h"

namespace warpkiln::gemm {

class Staging {
 public:
  // Only lays the stand-ins out. `args` outlives this object.
  Staging(const GemmArgs& args, const Problem& problem, const Schedule& schedule, Arena& arena);

  // Enqueues the copies into the stand-ins for inputs, and returns what to multiply.
  Operands Prepare(Stream stream) const;
  // Enqueues the copy from the stand-in for `out`, if there is one.
  void Finish(Stream stream) const;

 private:
  const GemmArgs& args_;
  Problem problem_;
  bool b_is_kn_;
  void* scratch_;
  std::optional<TensorView> a_, b_, acc_, out_;
};

}  // namespace warpkiln::gemm
