// The sizes that a call's state, x and B imply. Every other argument is checked against them.
#pragma once

#include "kernels/ssu/ssu.h"

namespace warpkiln::ssu {

struct Shape {
  // state and cu_seqlens have valid ranks, and x and B at least two dimensions.
  explicit Shape(const SelectiveStateUpdateArgs& args)
      : slots(args.state.shape[0]),
        heads(args.state.rank() == 4 ? args.state.shape[1] : 1),
        dim(args.state.shape[-2]),
        dstate(args.state.shape[-1]),
        groups(args.B.rank() > 2 ? args.B.shape[-2] : 1),
        sequences(args.cu_seqlens ? args.cu_seqlens->shape[0] - 1 : args.x.shape[0]),
        tokens(args.cu_seqlens      ? args.x.shape[0]
               : args.x.rank() == 4 ? args.x.shape[1]
                                    : 1) {}

  int64_t slots, heads, dim, dstate, groups, sequences;
  int64_t tokens;  // Of each sequence, or of all of them with cu_seqlens.
};

}  // namespace warpkiln::ssu
