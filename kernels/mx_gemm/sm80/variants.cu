#include "kernels/mx_gemm/sm80/family.cuh"
#include "kernels/mx_gemm/sm80/step.cuh"
#include "kernels/mx_gemm/sm80/variants.h"

namespace warpkiln::mx_gemm {

template <class Tile>
struct WideningFamily {
  using TileT = Tile;
  using Nibbles = WideningStep<Tile, 4>;
  using Bytes = WideningStep<Tile, 8>;

  static const char* Refusal(const Problem&, const DeviceFacts&) { return nullptr; }

  static sm80::Workload Describe(const Problem& problem) {
    return WorkloadOf(problem,
                      problem.format == MxFormat::kE2M1 ? Nibbles::encoding() : Bytes::encoding());
  }

  static Schedule ToSchedule(const sm80::Option& option, const Problem&, const DeviceFacts&) {
    return ScheduleOf(Tile::shape(), option);
  }

  static void Launch(const Operands& op, const Schedule& schedule, Stream stream) {
    if (op.problem.format == MxFormat::kE2M1) return LaunchStep<Nibbles>(op, schedule, stream);
    LaunchStep<Bytes>(op, schedule, stream);
  }
};

void AddSm80Variants(std::vector<Variant>& table) {
  table.push_back(sm80::MakeVariant<Variant, WideningFamily<sm80::MediumTile>>("sm80"));
#ifndef WARPKILN_FAST_BUILD
  table.push_back(sm80::MakeVariant<Variant, WideningFamily<sm80::StreamingTile>>("sm80"));
  // Each weight is decoded by one warp only.
  table.push_back(
      sm80::MakeVariant<Variant, WideningFamily<sm80::Tile<128, 128, 128, 32, 1>>>("sm80"));
#endif
}

}  // namespace warpkiln::mx_gemm
