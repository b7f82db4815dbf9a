// Stand-ins, in the workspace, for the tensors that a kernel cannot use as they are.
#pragma once

#include <optional>

#include "kernels/common/workspace.h"
#include "kernels/matmul/call.h"

namespace warpkiln::matmul {

class Staging {
 public:
  // Only lays the stand-ins out. `call` and `problem` outlive this object.
  Staging(const Call& call, const Problem& problem, const Schedule& schedule, Arena& arena);

  // Enqueues the kernels that fill the stand-ins for inputs, and returns what to multiply. The
  // caller adds the row tiles.
  Operands Prepare(Stream stream) const;
  // Enqueues the copy from the stand-in for `out`, if there is one.
  void Finish(Stream stream) const;

 private:
  using StandIn = std::optional<TensorView>;

  void PlaceA(bool gathers, Arena& arena);
  void FillA(Stream stream) const;

  const Call& call_;
  const Problem& problem_;
  Format a_format_;     // That the kernel takes.
  TensorView given_b_;  // Oriented as the kernel takes it.
  void* scratch_;
  StandIn a_, a_scale_, b_, b_scale_, acc_, out_;
};

}  // namespace warpkiln::matmul
