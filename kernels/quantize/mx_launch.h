// The Microscaling conversions without their checks, for ops that convert on the way.
#pragma once

#include "kernels/quantize/quantize.h"
#include "kernels/quantize/used_rows.h"

namespace warpkiln {

// The arguments are valid and not empty, and their device is current.
void LaunchQuantizeMx(const QuantizeMxArgs& args, Stream stream);
void LaunchDequantizeMx(const DequantizeMxArgs& args, Stream stream, UsedRows used = {});

}  // namespace warpkiln
