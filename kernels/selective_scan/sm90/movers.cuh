// The first warpgroup: two warps load alternate chunks, and two store the outputs.
#pragma once

#include "kernels/device/sm90/tma.cuh"
#include "kernels/selective_scan/sm90/stage.cuh"

namespace warpkiln::selective_scan::hopper {

// Each is (sequence, head or group, token, column).
struct Maps {
  CUtensorMap x, b, c;
};

template <int kDstate>
__device__ __forceinline__ void LoadChunks(const Operands& op, const Maps& maps,
                                           const HeadTile& tile, const Piece& piece, int warp) {
  constexpr int kBoxes = Stage<kDstate>::kBoxes;
  const uint32_t lane = sm90::LaneIndex(), count = piece.tokens.count;
  uint32_t dt[2];  // A lane has two neighbouring tokens of a chunk.
  const auto fetch_steps = [&](uint32_t done) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint32_t t = done + 2 * lane + i;
      dt[i] = FetchOrZero(op.dt, t < count, tile.sequence, piece.tokens.first + t, tile.head);
    }
  };
  fetch_steps(warp * kTokens);
  const uint32_t rate = FetchOrZero(op.a, true, tile.head);
  const uint32_t bias = FetchOrZero(op.dt_bias, true, tile.head);

  Stage<kDstate> stage(warp * kTokens);
#pragma unroll 1
  for (uint32_t done = warp * kTokens; done < count; done += 2 * kTokens) {
    StageControl& control = stage.control();
    control.empty.wait(stage.phase() ^ 1);
    if (cute::elect_one_sync()) {
      const auto load = [&](const CUtensorMap& map, char* to, int column, int head) {
        cute::SM90_TMA_LOAD_4D::copy(&map, reinterpret_cast<uint64_t*>(&control.full),
                                     uint64_t(sm90::CacheHint::EVICT_NORMAL), to, column,
                                     piece.tokens.first + done, head,
                                     op.cu_seqlens ? 0 : tile.sequence);
      };
      const bool has_outputs = done >= piece.silent;
      control.full.arrive_and_expect_tx((1 + kBoxes * (1 + has_outputs)) * kBoxBytes);
      load(maps.x, stage.x(), tile.first_channel, tile.head);
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) {
        load(maps.b, stage.b() + box * kBoxBytes, 64 * box, tile.group);
        if (has_outputs) load(maps.c, stage.c() + box * kBoxBytes, 64 * box, tile.group);
      }
    }
    __syncwarp();

    float steps[2] = {}, exponents[2] = {};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (done + 2 * lane + i >= count) continue;
      steps[i] =
          TimeStep(op, DecodeFloat(dt[i], op.dt.dtype) + DecodeFloat(bias, op.dt_bias.dtype));
      exponents[i] = Exponent(steps[i], kLog2E * DecodeFloat(rate, op.a.dtype));
    }
    const float second = SumUpToThisLane(exponents[0] + exponents[1]);
    const float before = __shfl_up_sync(~0u, second, 1), last = FromLane(second, 31, 32);
    const float first = (lane ? before : 0.f) + exponents[0];
    control.steps[lane] = {steps[0], steps[1]};
    control.exponents[lane] = {first, second};
    control.to_end[lane] = SplitPair(steps[0] * Exp2(last - first), steps[1] * Exp2(last - second));
    control.full.arrive();
    fetch_steps(done + 2 * kTokens);
    stage.Advance(), stage.Advance();
  }
}

// Not by TMA, whose last box would reach into the next sequence.
template <int kDstate>
__device__ __forceinline__ void StoreChunks(const Operands& op, const HeadTile& tile,
                                            const Piece& piece) {
  const uint32_t token = threadIdx.x % 64 / 8, packet = threadIdx.x % 8;
  const uint32_t count = 8 * packet < tile.rows ? piece.tokens.count : 0;
  char* out = op.out.At(tile.sequence, piece.tokens.first + piece.silent + token, tile.head,
                        tile.first_channel + 8 * packet);
  Stage<kDstate> stage;
#pragma unroll 1
  for (uint32_t done = 0; done < piece.tokens.count; done += kTokens, stage.Advance()) {
    stage.control().done.wait(stage.phase());
    if (done < piece.silent) {
      stage.control().empty.arrive();
      continue;
    }
    Packet rows[kTokens / 8];
#pragma unroll
    for (int i = 0; i < kTokens / 8; ++i) {
      sm80::LoadWords(PacketAt(stage.x(), token, packet) + 8 * i * kRowBytes, rows[i].values);
    }
    sm90::FenceForAsyncReads();
    stage.control().empty.arrive();
#pragma unroll
    for (int i = 0; i < kTokens / 8; ++i, out += 8 * op.out.strides[1]) {
      if (done + token + 8 * i < count) *reinterpret_cast<Packet*>(out) = rows[i];
    }
  }
}

}  // namespace warpkiln::selective_scan::hopper
