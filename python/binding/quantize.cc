#include "kernels/quantize/quantize.h"

#include "python/binding/mx_format.h"
#include "python/binding/ops.h"
#include "python/binding/tensors.h"

namespace warpkiln::binding {
namespace {

// The rows of a block of 128 columns, or 0 for a whole row and -1 for the whole tensor.
Fp8Block ToBlock(int block_rows) {
  if (block_rows <= 0) return block_rows ? Fp8Block::kTensor : Fp8Block::kRow;
  return block_rows == 1 ? Fp8Block::k1x128 : Fp8Block::k128x128;
}

bool Quantize(py::handle x, py::handle q, py::handle scale, int block_rows, py::handle pow2) {
  const QuantizeFp8Args args{View(x, "x"), View(q, "q"), View(scale, "scale"), ToBlock(block_rows),
                             Flag(pow2, "pow2_scales")};
  return RunOrValidate(QuantizeFp8, args, args.x.device);
}

bool Dequantize(py::handle q, py::handle scale, py::handle out, int block_rows) {
  const DequantizeFp8Args args{View(q, "q"), View(scale, "scale"), View(out, "out"),
                               ToBlock(block_rows)};
  return RunOrValidate(DequantizeFp8, args, args.q.device);
}

bool ToMx(py::handle x, py::handle data, py::handle scale, py::str format) {
  const QuantizeMxArgs args{View(x, "x"), View(data, "data"), View(scale, "scale"),
                            *OptionalFormat(format, "format")};
  return RunOrValidate(QuantizeMx, args, args.x.device);
}

bool FromMx(py::handle data, py::handle scale, py::handle out, py::str format) {
  const DequantizeMxArgs args{View(data, "data"), OptionalView(scale, "scale"), View(out, "out"),
                              *OptionalFormat(format, "format")};
  return RunOrValidate(DequantizeMx, args, args.data.device);
}

bool ToNvfp4(py::handle x, py::handle data, py::handle scale, py::handle global_scale) {
  const QuantizeMxArgs args{View(x, "x"), View(data, "data"), View(scale, "scale"),
                            MxFormat::kNvfp4, View(global_scale, "global_scale")};
  return RunOrValidate(QuantizeMx, args, args.x.device);
}

bool FromNvfp4(py::handle data, py::handle scale, py::handle global_scale, py::handle out) {
  const DequantizeMxArgs args{View(data, "data"), View(scale, "scale"), View(out, "out"),
                              MxFormat::kNvfp4, OptionalView(global_scale, "global_scale")};
  return RunOrValidate(DequantizeMx, args, args.data.device);
}

}  // namespace

void BindQuantize(py::module_& module) {
  module.def("quantize_fp8", &Quantize);
  module.def("dequantize_fp8", &Dequantize);
  module.def("quantize_mx", &ToMx);
  module.def("dequantize_mx", &FromMx);
  module.def("quantize_nvfp4", &ToNvfp4);
  module.def("dequantize_nvfp4", &FromNvfp4);
}

}  // namespace warpkiln::binding
