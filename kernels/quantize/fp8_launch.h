// The FP8 conversions without their checks, for ops that quantise on the way.
#pragma once

#include "kernels/common/math.h"
#include "kernels/quantize/fp8_layout.h"
#include "kernels/quantize/used_rows.h"

namespace warpkiln {

// The arguments are valid and not empty, and their device is current. With `admits_first`, the
// next kernel may start while the one before the quantiser still runs, and so must read nothing
// before it waits.
void LaunchQuantizeFp8(const QuantizeFp8Args& args, Stream stream, bool admits_first = false,
                       UsedRows used = {});
void LaunchDequantizeFp8(const DequantizeFp8Args& args, Stream stream);

}  // namespace warpkiln
