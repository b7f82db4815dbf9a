// Iluvatar's cuinfer library, loaded on first use.
#pragma once

#include <string>

#include "kernels/common/tensor.h"

namespace warpkiln::cuinfer {

// Why the library cannot be used, or empty if it can.
const std::string& LoadError();

// A batch of column-major float16 matrices.
struct Operand {
  void* data;
  int leading;
  long long stride;
};

// c = op(a) b + beta c, summed in float32.
struct Product {
  bool transposes_a;
  int m, n, k, batch;
  Operand a, b, c;
  float beta;
};

// Calls cuinferCustomGemm with the device's handle. The library has loaded.
void Enqueue(const Product& product, int device, Stream stream);

}  // namespace warpkiln::cuinfer
