// The Microscaling conversions without their checks, for ops that convert on the way.
#pragma once

#include "kernels/quantize/quantize.h"

namespace warpkiln {

// The arguments are valid and not empty, and their device is current.
void LaunchQuantizeMx(const QuantizeMxArgs& args, Stream stream);
void LaunchDequantizeMx(const DequantizeMxArgs& args, Stream stream);

}  // namespace warpkiln
