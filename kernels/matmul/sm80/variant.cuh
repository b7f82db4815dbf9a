// Makes a row of a product's table from one tile of the mma.sync pipeline.
#pragma once

#include "kernels/matmul/sm80/pipeline.cuh"

namespace warpkiln::sm80 {

// Choice::With(problem, body) returns body(Step*), with the step that suits the problem's formats.
template <class Choice>
Variant MakeVariant(const char* prefix) {
  static constexpr auto kEncodingOf = [](const Problem& problem) {
    return Choice::With(problem, []<class Step>(Step*) { return Step::encoding(); });
  };
  return PipelineVariant(
      prefix, Choice::TileT::shape(), kEncodingOf,
      [](const Operands& op, const Schedule& schedule, Stream stream) {
        Choice::With(op, [&]<class Step>(Step*) { LaunchPipeline<Step>(op, schedule, stream); });
      });
}

template <class Step>
struct Only {
  using TileT = Step::TileT;

  static auto With(const Problem&, auto body) { return body(static_cast<Step*>(nullptr)); }
};

}  // namespace warpkiln::sm80
