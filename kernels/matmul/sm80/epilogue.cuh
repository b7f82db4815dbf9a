// From the teams' sums to the result. They pass through shared memory, which turns them back from
// their swapped order, and lets the teams' parts be added in a fixed one.
#pragma once

#include "kernels/matmul/epilogues/finish.cuh"
#include "kernels/matmul/sm80/product.cuh"

namespace warpkiln::sm80 {

inline constexpr int kRun = 4;  // Neighbouring outputs that a thread finishes together.

inline bool TakesRuns(const MatrixStack& out) {
  return out.first.RowsAlignedTo(kRun * SizeOf(out.first.dtype)) && out.layer_stride % kRun == 0;
}

// `to` is the team's own, and has a row for each token.
template <class TileT>
__device__ __forceinline__ void StashSums(const typename TileT::Sums& sums, const Place& place,
                                          float* to) {
  constexpr int kPitch = TileT::shape().sum_pitch();
  to += (place.warp_token + Lane() % 4 * 2) * kPitch + place.warp_row + Lane() / 4;
#pragma unroll
  for (int j = 0; j < TileT::kAcross; ++j) {
    if (TileT::shape().streams() && j * kMmaCols >= place.tokens) break;
#pragma unroll
    for (int i = 0; i < TileT::kDown; ++i) {
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        to[(j * kMmaCols + e % 2) * kPitch + i * kMmaRows + e / 2 * 8] = sums[i][j][e];
      }
    }
  }
}

// The whole block. The teams' sums are `team_floats` apart.
template <class TileT>
__device__ __forceinline__ void WriteResult(const matmul::Epilogue& epilogue, const Place& place,
                                            const float* sums, int teams, int team_floats,
                                            bool takes_runs) {
  constexpr int kPitch = TileT::shape().sum_pitch(), kRuns = TileT::shape().rows / kRun;
  static_assert(TileT::shape().team_threads() % kRuns == 0);
  const int offset = threadIdx.x % kRuns * kRun, col = place.first_row + offset;
  const int count = place.rows - offset;
  if (count <= 0) return;
  float bias[kRun] = {};
  matmul::Add<matmul::AlongRow>(epilogue.bias, {place.expert, col, 1, count}, bias);
  const Matrix acc = epilogue.acc[place.item], out = epilogue.out[place.item];

#pragma unroll 1
  for (int token = threadIdx.x / kRuns; token < place.tokens; token += blockDim.x / kRuns) {
    const float* part = sums + token * kPitch + offset;
    float4 sum = *reinterpret_cast<const float4*>(part);
#pragma unroll(TileT::shape().streams() ? 4 : 1)
    for (int team = 1; team < teams; ++team) {
      const float4 more = *reinterpret_cast<const float4*>(part + team * team_floats);
      sum.x += more.x, sum.y += more.y, sum.z += more.z, sum.w += more.w;
    }
    float values[kRun] = {sum.x + bias[0], sum.y + bias[1], sum.z + bias[2], sum.w + bias[3]};
    const int row = place.first_token + token;
    matmul::Activate(epilogue.activation, values);
    matmul::Add<matmul::AlongRow>(acc, {row, col, 1, count}, values);
    const int64_t at = out.Offset(row, col);
    WithFloatType(out.dtype, [&]<class T>(T) {
      T* to = static_cast<T*>(out.data) + at;
      if (takes_runs && count >= kRun) {
        if constexpr (sizeof(T) == 2) {
          *reinterpret_cast<uint2*>(to) = {PackPair<T>(values[0], values[1]),
                                           PackPair<T>(values[2], values[3])};
        } else {
          *reinterpret_cast<float4*>(to) = {values[0], values[1], values[2], values[3]};
        }
        return;
      }
#pragma unroll
      for (int e = 0; e < kRun; ++e) {
        if (e < count) to[e * out.col_stride] = T(values[e]);
      }
    });
  }
}

}  // namespace warpkiln::sm80
