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
      .reread = 0.2683,  // From 0.0941.
      .a_bytes = 0.4465,  // From 0.203.
      .out_bytes = 0.08279,  // From 0.0793.
      .idle_power = 0.5001,  // From 0.149.
      .skipped = 1.238,  // From 1.03.
      .product = 0.04654,  // From 0.0437.
      .product_width = 0.1182,  // From 0.0837.
      .unoverlapped_product = 0.9947,  // From 1.
      .warp = 0.01225,  // From 0.01.
      .warp_width = 0.1465,  // From 0.145.
      .warp_wait = 0.03026,  // From 0.0319.
      .straddle = 2.55,  // From 2.55.
      .l2_late = 0.6953,  // From 0.328.
      .l2_late_a = 0.01043,  // From 0.01.
      .l2_a = 0.05394,  // From 0.11.
      .l2_pair = 1.958,  // From 2.
      .l2 = 1.27e-05,  // From 1.2e-05.
      .sm_fill = 0.0004606,  // From 0.0005.
      .dram = 0.8759,  // From 0.902.
      .overlap = 3.8,  // From 3.
      .lap = 0.4972,  // From 0.476.
      .floor = 0.9807,  // From 1.03.
      .floor_idle = 0.6088,  // From 0.536.
      .floor_overlap = 54.22,  // From 30.
      .start = 1.096,  // From 0.31.
      .start_height = 0.2648,  // From 0.53.
      .start_width = 0.5517,  // From 0.53.
      .short_k = 0.1535,  // From 0.275.
      .whole_sm = 0.2711,  // From 0.25.
      .shared_sm = 0.1064,  // From 0.13.
      .no_room = 0.03035,  // From 0.03.
      .no_room_height = 0.2101,  // From 0.369.
      .late = 0.5472,  // From 0.681.
      .odd_pair = 0.4222,  // From 0.479.
      .pair = 0.09646,  // From 0.111.
      .quantiser = 1.468,  // From 1.34.
      .tile = 0.1511,  // From 0.288.
      .shared_area = 0.5302,  // From 0.676.
      .area = 0.5348,  // From 0.562.
      .remainder = 0.02668,  // From 0.0279.
      .split = 0.3497,  // From 0.455.
      .split_each = 0.05448,  // From 0.0575.
      .split_area = 1.776,  // From 1.59.
      .split_crowded = 0.6494,  // From 0.524.
  };
  TileFit half_tile{
      .padded_width = 0.3535,  // From 0.5.
      .reread = 0.0941,  // From 0.0941.
      .a_bytes = 0.1832,  // From 0.203.
      .out_bytes = 0.07746,  // From 0.0793.
      .idle_power = 0.4935,  // From 0.149.
      .skipped = 0.05658,  // From 0.05.
      .product = 0.02178,  // From 0.015.
      .product_width = 0.1247,  // From 0.15.
      .unoverlapped_product = 1,  // From 1.
      .warp = 0.0661,  // From 0.12.
      .warp_width = 0.07004,  // From 0.05.
      .warp_wait = 0.0319,  // From 0.0319.
      .straddle = 2.293,  // From 2.55.
      .l2_late = 0.778,  // From 0.6.
      .l2_late_a = 0.01097,  // From 0.01.
      .l2_a = 0.1832,  // From 0.11.
      .l2_pair = 2.715,  // From 2.
      .l2 = 1.067e-05,  // From 1.2e-05.
      .sm_fill = 0.0006512,  // From 0.0009.
      .dram = 0.9139,  // From 1.0.
      .overlap = 4.163,  // From 3.
      .lap = 0.4371,  // From 0.476.
      .floor = 0.962,  // From 1.03.
      .floor_idle = 0.6611,  // From 0.536.
      .floor_overlap = 54.41,  // From 30.
      .start = 0.3696,  // From 0.31.
      .start_height = 0.1578,  // From 0.53.
      .start_width = 1.045,  // From 0.53.
      .short_k = 0.2905,  // From 0.275.
      .whole_sm = 0.1724,  // From 0.25.
      .shared_sm = 0.2612,  // From 0.13.
      .no_room = 0.03344,  // From 0.03.
      .no_room_height = 0.1602,  // From 0.369.
      .late = 0.1289,  // From 0.681.
      .odd_pair = 0.4312,  // From 0.479.
      .pair = 0.1412,  // From 0.111.
      .quantiser = 1.34,  // From 1.34.
      .tile = 0.4022,  // From 0.288.
      .shared_area = 0.691,  // From 0.676.
      .area = 0.2054,  // From 0.562.
      .remainder = 0.01,  // From 0.01.
      .split = 0.3787,  // From 0.455.
      .split_each = 0.07787,  // From 0.0575.
      .split_area = 1.722,  // From 1.59.
      .split_crowded = 0.4116,  // From 0.524.
  };
  Fp8StreamFit fp8_stream{
      .reread = 0.2517,  // From 0.243.
      .dram = 1.089,  // From 1.11.
      .dram_idle = 0.2211,  // From 0.1.
      .product = 0.09776,  // From 0.0741.
      .product_tokens = 0.000593,  // From 0.000752.
      .quantise = 0.00975,  // From 0.00736.
      .warp = 0.118,  // From 0.131.
      .warp_depth = 0.02637,  // From 0.0234.
      .warp_tokens = 0.002207,  // From 0.0016.
      .warp_quantise = 0.2078,  // From 0.198.
      .sm_fill = 0.0009261,  // From 0.00126.
      .latency_quantise = 0.7713,  // From 0.672.
      .latency = 0.7339,  // From 0.589.
      .overlap = 3.305,  // From 3.
      .lap = 0.03927,  // From 0.031.
      .remainder = 0.1373,  // From 0.113.
      .start = 1.017,  // From 1.06.
      .start_warps = 0.03508,  // From 0.0116.
      .turn = 1.487,  // From 1.61.
      .start_tokens = 0.004152,  // From 0.00542.
      .start_quantise = 0.07714,  // From 0.0698.
      .start_quantised = 0.008453,  // From 0.00868.
      .quantiser = 1.698,  // From 1.52.
      .quantiser_late = 0.1004,  // From 0.0862.
      .late = 0.8995,  // From 0.677.
      .split = 0.2602,  // From 0.173.
      .split_each = 0.04568,  // From 0.0536.
      .split_output = 0.0001768,  // From 0.000138.
      .output = 8.351e-05,  // From 7.71e-05.
  };
  HalfStreamFit half_stream{
      .reread = 0.2089,  // From 0.05.
      .dram = 1.111,  // From 1.11.
      .sm_fill = 0.0007774,  // From 0.0011.
      .l2 = 9.664e-06,  // From 1.2e-05.
      .product = 0.01298,  // From 0.0128.
      .product_tokens = 0.0002001,  // From 0.0003.
      .warp = 0.1626,  // From 0.152.
      .warp_tokens = 0.0003356,  // From 0.00017.
      .latency = 0.9679,  // From 0.88.
      .start = 1.244,  // From 1.75.
      .no_room = 0.7049,  // From 0.41.
      .turn = 4.977,  // From 1.92.
      .split = 0.2136,  // From 0.12.
      .split_each = 0.03258,  // From 0.02.
      .split_output = 0.0001887,  // From 0.00017.
      .output = 8.342e-05,  // From 4e-05.
      .overlap = 4.023,  // From 4.
  };
  MxWgmmaFit mx_wgmma{
      .to_mean_groups = 0.6564,  // From 0.719.
      .to_mean = 0.07064,  // From 0.0601.
      .crowding = 1.305,  // From 1.23.
      .decode = 0.02764,  // From 0.024.
      .step = 0.01973,  // From 0.0191.
      .step_tokens = 0.0002117,  // From 0.000235.
      .step_overlap = 32.94,  // From 12.
      .lone_step = 0.0417,  // From 0.0483.
      .lone_step_tokens = 1.553e-05,  // From 2.72e-05.
      .overlap = 2.052,  // From 4.
      .l2 = 1.136e-07,  // From 1.34e-07.
      .dram = 0.766,  // From 1.3.
      .latency = 0.3588,  // From 0.735.
      .lap = 0.01869,  // From 0.0289.
      .tile = 1.315,  // From 1.83.
      .tile_tokens = 0.00144,  // From 0.00429.
      .tile_area = 0.005683,  // From 0.00158.
      .teams = 0.09479,  // From 0.158.
      .split = 0.4934,  // From 0.52.
      .split_each = 0.06848,  // From 0.02.
      .split_area = 0.005621,  // From 0.00683.
      .start = 0.4307,  // From 0.642.
      .no_room = 0.2927,  // From 0.143.
      .groups = 1.299,  // From 1.58.
  };
  MxNarrowFit mx_narrow{
      .to_mean = 0.1263,  // From 0.14.
      .whole_waves = 0.5502,  // From 0.265.
      .span = 0.03002,  // From 0.0505.
      .span_tokens = 0.0111,  // From 0.0206.
      .wait = 0.2511,  // From 0.0992.
      .alone = 4.689,  // From 2.78.
      .dram = 0.5707,  // From 0.794.
      .dram_runs = 0.3941,  // From 0.921.
      .l2 = 0.03388,  // From 0.0556.
      .tile = 0.6807,  // From 1.08.
      .tile_tokens = 0.03332,  // From 0.0288.
      .tile_warps = 0.03298,  // From 0.0192.
      .start = 0.2351,  // From 0.202.
      .groups = 0.6776,  // From 1.22.
      .no_room = 0.1437,  // From 0.0872.
      .overlap = 1.516,  // From 4.
      .token_bytes = 0.007981,  // From 0.0138.
  };
};
// clang-format on

}  // namespace warpkiln::matmul
