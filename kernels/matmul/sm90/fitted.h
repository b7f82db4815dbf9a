// The constants of the Hopper cost models, whose formulas give them their meaning. Times are in
// microseconds. `tools/bazel run //tools/fit` writes each value, starting from the guess beside it.
#pragma once

namespace warpkiln::matmul {

// matmul/sm90/tile_plan.cc
struct TileFit {
  double padded_width, reread, a_bytes, out_bytes, idle_power, skipped, product, product_width;
  double unoverlapped_product, warp, warp_width, warp_wait, straddle, l2_late, l2_late_a, l2_a;
  double l2_pair, l2, sm_fill, dram, overlap, lap, floor, floor_idle, floor_overlap, start;
  double start_height, start_width, short_k, whole_sm, shared_sm, no_room, no_room_height;
  double late, odd_pair, pair, quantiser, tile, shared_area, area, remainder, split;
  double split_each, split_area, split_crowded;
};

// fp8_gemm/sm90/stream_plan.cc
struct Fp8StreamFit {
  double reread, dram, dram_idle, product, product_tokens, quantise, warp, warp_depth;
  double warp_tokens, warp_quantise, sm_fill, latency_quantise, latency, overlap, lap;
  double remainder, start, start_warps, turn, start_tokens, start_quantise, start_quantised;
  double quantiser, quantiser_late, late, split, split_each, split_output, output;
};

// gemm/sm90/stream_plan.cc
struct HalfStreamFit {
  double reread, dram, sm_fill, l2, product, product_tokens, warp, warp_tokens, latency, start;
  double no_room, turn, split, split_each, split_output, output, overlap;
};

// mx_gemm/sm90/planner.cc
struct MxWgmmaFit {
  double to_mean_groups, to_mean, crowding, decode, step, step_tokens, step_overlap, lone_step;
  double lone_step_tokens, overlap, l2, dram, latency, lap, tile, tile_tokens, tile_area;
  double teams, split, split_each, split_area, start, no_room, groups;
};

// mx_gemm/sm90/narrow_planner.cc
struct MxNarrowFit {
  double to_mean, whole_waves, span, span_tokens, wait, alone, dram, dram_runs, l2, tile;
  double tile_tokens, tile_warps, start, groups, no_room, overlap, token_bytes;
};

// clang-format off
struct Fitted {
  TileFit fp8_tile{
      .padded_width = 0.5,  // From 0.5.
      .reread = 0.0941,  // From 0.0941.
      .a_bytes = 0.203,  // From 0.203.
      .out_bytes = 0.0793,  // From 0.0793.
      .idle_power = 0.149,  // From 0.149.
      .skipped = 1.03,  // From 1.03.
      .product = 0.0437,  // From 0.0437.
      .product_width = 0.0837,  // From 0.0837.
      .unoverlapped_product = 1,  // From 1.
      .warp = 0.01,  // From 0.01.
      .warp_width = 0.145,  // From 0.145.
      .warp_wait = 0.0319,  // From 0.0319.
      .straddle = 2.55,  // From 2.55.
      .l2_late = 0.328,  // From 0.328.
      .l2_late_a = 0.01,  // From 0.01.
      .l2_a = 0.11,  // From 0.11.
      .l2_pair = 2,  // From 2.
      .l2 = 1.2e-05,  // From 1.2e-05.
      .sm_fill = 0.0005,  // From 0.0005.
      .dram = 0.902,  // From 0.902.
      .overlap = 3,  // From 3.
      .lap = 0.476,  // From 0.476.
      .floor = 1.03,  // From 1.03.
      .floor_idle = 0.536,  // From 0.536.
      .floor_overlap = 30,  // From 30.
      .start = 0.31,  // From 0.31.
      .start_height = 0.53,  // From 0.53.
      .start_width = 0.53,  // From 0.53.
      .short_k = 0.275,  // From 0.275.
      .whole_sm = 0.25,  // From 0.25.
      .shared_sm = 0.13,  // From 0.13.
      .no_room = 0.03,  // From 0.03.
      .no_room_height = 0.369,  // From 0.369.
      .late = 0.681,  // From 0.681.
      .odd_pair = 0.479,  // From 0.479.
      .pair = 0.111,  // From 0.111.
      .quantiser = 1.34,  // From 1.34.
      .tile = 0.288,  // From 0.288.
      .shared_area = 0.676,  // From 0.676.
      .area = 0.562,  // From 0.562.
      .remainder = 0.0279,  // From 0.0279.
      .split = 0.455,  // From 0.455.
      .split_each = 0.0575,  // From 0.0575.
      .split_area = 1.59,  // From 1.59.
      .split_crowded = 0.524,  // From 0.524.
  };
  TileFit half_tile{
      .padded_width = 0.5,  // From 0.5.
      .reread = 0.0941,  // From 0.0941.
      .a_bytes = 0.203,  // From 0.203.
      .out_bytes = 0.0793,  // From 0.0793.
      .idle_power = 0.149,  // From 0.149.
      .skipped = 0.05,  // From 0.05.
      .product = 0.015,  // From 0.015.
      .product_width = 0.15,  // From 0.15.
      .unoverlapped_product = 1,  // From 1.
      .warp = 0.12,  // From 0.12.
      .warp_width = 0.05,  // From 0.05.
      .warp_wait = 0.0319,  // From 0.0319.
      .straddle = 2.55,  // From 2.55.
      .l2_late = 0.6,  // From 0.6.
      .l2_late_a = 0.01,  // From 0.01.
      .l2_a = 0.11,  // From 0.11.
      .l2_pair = 2,  // From 2.
      .l2 = 1.2e-05,  // From 1.2e-05.
      .sm_fill = 0.0009,  // From 0.0009.
      .dram = 1.0,  // From 1.0.
      .overlap = 3,  // From 3.
      .lap = 0.476,  // From 0.476.
      .floor = 1.03,  // From 1.03.
      .floor_idle = 0.536,  // From 0.536.
      .floor_overlap = 30,  // From 30.
      .start = 0.31,  // From 0.31.
      .start_height = 0.53,  // From 0.53.
      .start_width = 0.53,  // From 0.53.
      .short_k = 0.275,  // From 0.275.
      .whole_sm = 0.25,  // From 0.25.
      .shared_sm = 0.13,  // From 0.13.
      .no_room = 0.03,  // From 0.03.
      .no_room_height = 0.369,  // From 0.369.
      .late = 0.681,  // From 0.681.
      .odd_pair = 0.479,  // From 0.479.
      .pair = 0.111,  // From 0.111.
      .quantiser = 1.34,  // From 1.34.
      .tile = 0.288,  // From 0.288.
      .shared_area = 0.676,  // From 0.676.
      .area = 0.562,  // From 0.562.
      .remainder = 0.01,  // From 0.01.
      .split = 0.455,  // From 0.455.
      .split_each = 0.0575,  // From 0.0575.
      .split_area = 1.59,  // From 1.59.
      .split_crowded = 0.524,  // From 0.524.
  };
  Fp8StreamFit fp8_stream{
      .reread = 0.243,  // From 0.243.
      .dram = 1.11,  // From 1.11.
      .dram_idle = 0.1,  // From 0.1.
      .product = 0.0741,  // From 0.0741.
      .product_tokens = 0.000752,  // From 0.000752.
      .quantise = 0.00736,  // From 0.00736.
      .warp = 0.131,  // From 0.131.
      .warp_depth = 0.0234,  // From 0.0234.
      .warp_tokens = 0.0016,  // From 0.0016.
      .warp_quantise = 0.198,  // From 0.198.
      .sm_fill = 0.00126,  // From 0.00126.
      .latency_quantise = 0.672,  // From 0.672.
      .latency = 0.589,  // From 0.589.
      .overlap = 3,  // From 3.
      .lap = 0.031,  // From 0.031.
      .remainder = 0.113,  // From 0.113.
      .start = 1.06,  // From 1.06.
      .start_warps = 0.0116,  // From 0.0116.
      .turn = 1.61,  // From 1.61.
      .start_tokens = 0.00542,  // From 0.00542.
      .start_quantise = 0.0698,  // From 0.0698.
      .start_quantised = 0.00868,  // From 0.00868.
      .quantiser = 1.52,  // From 1.52.
      .quantiser_late = 0.0862,  // From 0.0862.
      .late = 0.677,  // From 0.677.
      .split = 0.173,  // From 0.173.
      .split_each = 0.0536,  // From 0.0536.
      .split_output = 0.000138,  // From 0.000138.
      .output = 7.71e-05,  // From 7.71e-05.
  };
  HalfStreamFit half_stream{
      .reread = 0.05,  // From 0.05.
      .dram = 1.11,  // From 1.11.
      .sm_fill = 0.0011,  // From 0.0011.
      .l2 = 1.2e-05,  // From 1.2e-05.
      .product = 0.0128,  // From 0.0128.
      .product_tokens = 0.0003,  // From 0.0003.
      .warp = 0.152,  // From 0.152.
      .warp_tokens = 0.00017,  // From 0.00017.
      .latency = 0.88,  // From 0.88.
      .start = 1.75,  // From 1.75.
      .no_room = 0.41,  // From 0.41.
      .turn = 1.92,  // From 1.92.
      .split = 0.12,  // From 0.12.
      .split_each = 0.02,  // From 0.02.
      .split_output = 0.00017,  // From 0.00017.
      .output = 4e-05,  // From 4e-05.
      .overlap = 4,  // From 4.
  };
  MxWgmmaFit mx_wgmma{
      .to_mean_groups = 0.719,  // From 0.719.
      .to_mean = 0.0601,  // From 0.0601.
      .crowding = 1.23,  // From 1.23.
      .decode = 0.024,  // From 0.024.
      .step = 0.0191,  // From 0.0191.
      .step_tokens = 0.000235,  // From 0.000235.
      .step_overlap = 12,  // From 12.
      .lone_step = 0.0483,  // From 0.0483.
      .lone_step_tokens = 2.72e-05,  // From 2.72e-05.
      .overlap = 4,  // From 4.
      .l2 = 1.34e-07,  // From 1.34e-07.
      .dram = 1.3,  // From 1.3.
      .latency = 0.735,  // From 0.735.
      .lap = 0.0289,  // From 0.0289.
      .tile = 1.83,  // From 1.83.
      .tile_tokens = 0.00429,  // From 0.00429.
      .tile_area = 0.00158,  // From 0.00158.
      .teams = 0.158,  // From 0.158.
      .split = 0.52,  // From 0.52.
      .split_each = 0.02,  // From 0.02.
      .split_area = 0.00683,  // From 0.00683.
      .start = 0.642,  // From 0.642.
      .no_room = 0.143,  // From 0.143.
      .groups = 1.58,  // From 1.58.
  };
  MxNarrowFit mx_narrow{
      .to_mean = 0.14,  // From 0.14.
      .whole_waves = 0.265,  // From 0.265.
      .span = 0.0505,  // From 0.0505.
      .span_tokens = 0.0206,  // From 0.0206.
      .wait = 0.0992,  // From 0.0992.
      .alone = 2.78,  // From 2.78.
      .dram = 0.794,  // From 0.794.
      .dram_runs = 0.921,  // From 0.921.
      .l2 = 0.0556,  // From 0.0556.
      .tile = 1.08,  // From 1.08.
      .tile_tokens = 0.0288,  // From 0.0288.
      .tile_warps = 0.0192,  // From 0.0192.
      .start = 0.202,  // From 0.202.
      .groups = 1.22,  // From 1.22.
      .no_room = 0.0872,  // From 0.0872.
      .overlap = 4,  // From 4.
      .token_bytes = 0.0138,  // From 0.0138.
  };
};
// clang-format on

}  // namespace warpkiln::matmul
