// The scales of a step. They come straight from global memory, so any strides will do.
#pragma once

#include "kernels/matmul/sm80/product.cuh"
#include "kernels/quantize/mx_codes.cuh"

namespace warpkiln::matmul::mx {

inline constexpr int kStepBlocks = 4, kStepDepth = kStepBlocks * kMxBlockSize;

// Lane 4g + t fetches block t's scales of rows g, g + 8, and so on: kCount of a warp's rows.
template <int kCount, class Codes = uint8_t>
class StepScales {
 public:
  // The warp has `rows` rows from `first_row`. The others, and blocks past K, get a finite scale.
  __device__ StepScales(const Matrix& scales, int64_t layer_offset, int first_row, int rows, int k)
      : scales_(scales),
        first_(static_cast<const uint8_t*>(scales.data) + layer_offset +
               scales.Offset(first_row + sm80::Lane() / 4, sm80::Lane() % 4 * sizeof(Codes))),
        rows_(scales.data ? rows - sm80::Lane() / 4 : 0),
        blocks_(k / kMxBlockSize - sm80::Lane() % 4) {
    asm volatile("" : "+l"(first_));  // Otherwise it is added up again for every step.
  }

  __device__ __forceinline__ void Fetch(int step) {
    const uint8_t* from = first_ + step * kStepBlocks * int{sizeof(Codes)} * scales_.col_stride;
    const int rows = step * kStepBlocks < blocks_ ? rows_ : 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i, from += 8 * scales_.row_stride) {
      codes_[i] = 8 * i < rows        ? __ldca(reinterpret_cast<const Codes*>(from))
                  : sizeof(Codes) > 1 ? 0
                                      : kUnitScale;
    }
  }

  __device__ __forceinline__ uint32_t operator[](int i) const { return codes_[i]; }

 private:
  const Matrix& scales_;
  const uint8_t* first_;
  int rows_, blocks_;
  uint32_t codes_[kCount] = {};
};

template <class Tile, class Codes = uint8_t>
struct WeightScales : StepScales<2 * Tile::kDown, Codes> {
  __device__ WeightScales(const Operands& product, const sm80::Place& place)
      : StepScales<2 * Tile::kDown, Codes>(
            product.b_scale.first, place.expert * product.b_scale.layer_stride,
            place.first_row + place.warp_row, place.rows - place.warp_row, product.k) {}
};

template <class Tile>
__device__ __forceinline__ void ApplyGlobalScales(const Operands& product, const sm80::Place& place,
                                                  typename Tile::Sums& sums) {
#pragma unroll
  for (int i = 0; i < 2 * Tile::kDown; ++i) {
    const int row = min(place.warp_row + sm80::Lane() / 4 + 8 * i, place.rows - 1);
    const float factor = product.b_global_scale.At(place.expert, place.first_row + row);
#pragma unroll
    for (auto& sum : sums[i / 2]) sum[i % 2 * 2] *= factor, sum[i % 2 * 2 + 1] *= factor;
  }
}

}  // namespace warpkiln::matmul::mx
