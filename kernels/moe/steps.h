// The steps of an expert layer around its two products. A pair is a token and one of its experts,
// and has a row of its own in the products.
#pragma once

#include <optional>

#include "kernels/moe/moe.h"

namespace warpkiln::moe {

inline constexpr int kMaxExperts = 8192;  // Their counters fit in shared memory.

struct Routing {
  TensorView offsets;  // (E,): each expert's end row.
  int* rows;           // Each pair's row, or -1 if it is skipped.
};

// What a product multiplies: 16-bit values, or e4m3 ones with their scales.
struct Activations {
  TensorView values;
  std::optional<TensorView> scale;
};

// Sorts the pairs by expert. Their order within an expert may vary, but no row's result depends on
// its place.
void LaunchRoute(const MoeArgs& args, const Routing& routing, Stream stream);

// Copies each token to the rows of its pairs, quantising it once.
void LaunchGather(const MoeArgs& args, const Routing& routing, const Activations& to,
                  Stream stream);

// Applies the activation to the rows in use, and quantises the result in the same pass.
void LaunchActivate(const MoeArgs& args, const Routing& routing, const TensorView& from,
                    const Activations& to, Stream stream);

// Adds each token's weighted rows, in the order of topk_ids.
void LaunchCombine(const MoeArgs& args, const Routing& routing, const TensorView& from,
                   Stream stream);

}  // namespace warpkiln::moe
