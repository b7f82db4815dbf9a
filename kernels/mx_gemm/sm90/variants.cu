#include "kernels/mx_gemm/sm90/shape.h"

namespace warpkiln::matmul::mx {

static void LaunchAnyFormat(const Operands& op, const Schedule& schedule, Stream stream) {
  switch (op.b_format.mx()) {
    case MxFormat::kE2M1:
      return LaunchHopper<MxFormat::kE2M1>(op, schedule, stream);
    case MxFormat::kE4M3:
      return LaunchHopper<MxFormat::kE4M3>(op, schedule, stream);
    case MxFormat::kE5M2:
      return LaunchHopper<MxFormat::kE5M2>(op, schedule, stream);
    case MxFormat::kNvfp4:
      return LaunchHopper<MxFormat::kNvfp4>(op, schedule, stream);
  }
}

void AddHopperVariants(Table& table) {
  for (const Shape shape : kShapes) table.push_back(HopperVariant(shape, LaunchAnyFormat));
}

}  // namespace warpkiln::matmul::mx
