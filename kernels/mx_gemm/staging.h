// Stand-ins, in the workspace, for the tensors that a kernel cannot use as they are. Most kernels
// take bfloat16 activations, so those in other formats are converted here. Weights never are.
#pragma once

#include <optional>

#include "kernels/common/workspace.h"
#include "kernels/mx_gemm/plan.h"

namespace warpkiln::mx_gemm {

class Staging {
 public:
  // Only lays the stand-ins out. `args` outlives this object.
  Staging(const MxGemmArgs& args, const Problem& problem, const Schedule& schedule, Arena& arena);

  // Enqueues the kernels that fill the stand-ins for inputs, and returns what to multiply.
  Operands Prepare(Stream stream) const;
  // Enqueues the copy from the stand-in for `out`, if there is one.
  void Finish(Stream stream) const;

 private:
  void PlaceCodes(Arena& arena);
  void PlaceBFloat16(Arena& arena);
  void ConvertActivations(Stream stream) const;

  const MxGemmArgs& args_;
  Problem problem_;
  bool takes_mx_a_;
  RowTiles row_tiles_;
  std::optional<TensorView> a_, a_scale_, acc_, out_;
};

}  // namespace warpkiln::mx_gemm
