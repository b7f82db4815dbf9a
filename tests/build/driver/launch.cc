// Prints why an op cannot run. The addresses are made up, so it is only for a refused driver.
#include <iostream>

#include "kernels/quantize/quantize.h"

// With an argument, the tensors are on an AMD GPU.
int main(int argc, char**) {
  using warpkiln::DType;
  const auto view = [&](uintptr_t address, DType dtype, int64_t columns) {
    auto view =
        warpkiln::TensorView::Contiguous(reinterpret_cast<void*>(address), dtype, {1, columns});
    if (argc > 1) view.device.kind = warpkiln::Device::Kind::kRocm;
    return view;
  };
  try {
    warpkiln::QuantizeFp8({view(0x1000, DType::kFloat32, 128), view(0x2000, DType::kE4M3, 128),
                           view(0x3000, DType::kFloat32, 1)},
                          nullptr);
  } catch (const warpkiln::UnsupportedError& error) {
    std::cout << error.what();
  }
}
