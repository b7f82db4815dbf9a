// The FP8 conversions without their checks, for ops that quantise on the way.
#pragma once

#include "kernels/common/math.h"
#include "kernels/quantize/fp8_layout.h"
#include "kernels/quantize/used_rows.h"

namespace warpkiln {

// The arguments are valid and not empty, and their device is current. With `admits_first`, the
// next kernel may start while the one before the quantiser still runs, and so must read nothing
// before it waits. The scale of a whole tensor is read, and not written.
void LaunchQuantizeFp8(const QuantizeFp8Args& args, Stream stream, bool admits_first = false,
                       UsedRows used = {});
// Its part for whole rows and tensors.
void LaunchQuantizeRows(const QuantizeFp8Args& args, Stream stream, UsedRows used);
// Only for blocks.
void LaunchDequantizeFp8(const DequantizeFp8Args& args, Stream stream);

}  // namespace warpkiln
