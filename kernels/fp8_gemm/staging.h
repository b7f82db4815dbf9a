// Stand-ins, in the workspace, for the tensors that a kernel cannot use as they are.
#pragma once

#include <optional>

#include "kernels/common/workspace.h"
#include "kernels/fp8_gemm/fp8_gemm.h"
#include "kernels/fp8_gemm/variant.h"

namespace warpkiln::fp8_gemm {

class Staging {
 public:
  // Only lays the stand-ins out. `args` and `groups` outlive this object.
  Staging(const Fp8GemmArgs& args, const Groups& groups, const Problem& problem,
          const Schedule& schedule, Arena& arena);

  // Enqueues the kernels that fill the stand-ins for inputs, and returns what to multiply.
  Operands Prepare(Stream stream) const;
  // Enqueues the copy from the stand-in for `out`, if there is one.
  void Finish(Stream stream) const;

 private:
  const Fp8GemmArgs& args_;
  const Groups& groups_;
  Problem problem_;
  RowTiles row_tiles_;
  void* scratch_;
  std::optional<TensorView> a_, a_scale_, b_, b_scale_, out_;
};

}  // namespace warpkiln::fp8_gemm
