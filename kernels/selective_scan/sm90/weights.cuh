// The second warpgroup. What x of token s adds to the output of token t >= s is
// (C[t] . B[s]) * the decay between them * dt'[s], and that does not depend on the state.
#pragma once

#include "kernels/selective_scan/sm90/stage.cuh"

namespace warpkiln::selective_scan::hopper {

template <int kDstate>
__device__ __forceinline__ void FindWeights(const Piece& piece) {
  const uint32_t lane = sm90::LaneIndex(), first_t = threadIdx.x % 128 / 32 * 16;
  const uint32_t t = first_t + lane / 4;
  const int lead = int(t) - int(lane % 4 * 2);  // t - s, for this thread's first weight.
  Stage<kDstate> stage(piece.silent), previous;
  if (piece.silent > 0) AwaitSilentTokens();
#pragma unroll 1
  for (uint32_t done = piece.silent; done < piece.tokens.count; done += kTokens) {
    StageControl& control = stage.control();
    const sm90::TileDescriptor b(stage.b()), c(stage.c());
    control.full.wait(stage.phase());
    Sums products;
    cute::warpgroup_arrive();
#pragma unroll
    for (int k = 0; k < kDstate / 16; ++k) Multiply(Columns(c, k), Columns(b, k), products, k > 0);
    cute::warpgroup_commit_batch();
    const float* const exponents = &control.exponents[0].x;
    const float own[] = {exponents[t], exponents[t + 8]};
    sm90::AwaitProduct(products);

    Fragment weights[kTokens / 16];
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int pair = i / 2 * 4 + lane % 4, distance = lead + i % 2 * 8 - i / 2 * 8;
      const float2 steps = control.steps[pair], earlier = control.exponents[pair];
      const float first = products[2 * i] * (Exp2(own[i % 2] - earlier.x) * steps.x);
      const float second = products[2 * i + 1] * (Exp2(own[i % 2] - earlier.y) * steps.y);
      weights[i / 4][i % 4] = Round(distance >= 0 ? first : 0.f, distance >= 1 ? second : 0.f);
    }
    PinFragments(weights);
    if (done > piece.silent) previous.control().done.wait(previous.phase());
#pragma unroll
    for (int k = 0; k < kTokens / 16; ++k) {
      StoreMatrices<false>(PacketAt(stage.weights(), first_t + lane % 16, 2 * k + lane / 16),
                           weights[k]);
    }
    sm90::FenceForAsyncReads();
    stage.weights_full().arrive();
    previous = stage;
    stage.Advance();
  }
}

}  // namespace warpkiln::selective_scan::hopper
