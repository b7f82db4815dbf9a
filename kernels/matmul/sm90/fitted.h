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
  double split_each, split_area, split_crowded, l2_power, floor_uneven, floor_kn;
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
      .reread = 0.2526,  // From 0.0941.
      .a_bytes = 0.3877,  // From 0.203.
      .out_bytes = 0.08208,  // From 0.0793.
      .idle_power = 0.5224,  // From 0.149.
      .skipped = 1.257,  // From 1.03.
      .product = 0.04661,  // From 0.0437.
      .product_width = 0.118,  // From 0.0837.
      .unoverlapped_product = 1.002,  // From 1.
      .warp = 0.01227,  // From 0.01.
      .warp_width = 0.1518,  // From 0.145.
      .warp_wait = 0.02822,  // From 0.0319.
      .straddle = 2.55,  // From 2.55.
      .l2_late = 0.6836,  // From 0.328.
      .l2_late_a = 0.01036,  // From 0.01.
      .l2_a = 0.05718,  // From 0.11.
      .l2_pair = 2.27,  // From 2.
      .l2 = 1.217e-05,  // From 1.2e-05.
      .sm_fill = 0.0004824,  // From 0.0005.
      .dram = 0.8722,  // From 0.902.
      .overlap = 3.869,  // From 3.
      .lap = 0.4851,  // From 0.476.
      .floor = 0.9873,  // From 1.03.
      .floor_idle = 0.5983,  // From 0.536.
      .floor_overlap = 59.02,  // From 30.
      .start = 1.051,  // From 0.31.
      .start_height = 0.2865,  // From 0.53.
      .start_width = 0.5526,  // From 0.53.
      .short_k = 0.1614,  // From 0.275.
      .whole_sm = 0.2866,  // From 0.25.
      .shared_sm = 0.08985,  // From 0.13.
      .no_room = 0.02904,  // From 0.03.
      .no_room_height = 0.2041,  // From 0.369.
      .late = 0.5599,  // From 0.681.
      .odd_pair = 0.4388,  // From 0.479.
      .pair = 0.09538,  // From 0.111.
      .quantiser = 1.464,  // From 1.34.
      .tile = 0.1815,  // From 0.288.
      .shared_area = 0.5559,  // From 0.676.
      .area = 0.5106,  // From 0.562.
      .remainder = 0.02655,  // From 0.0279.
      .split = 0.37,  // From 0.455.
      .split_each = 0.05499,  // From 0.0575.
      .split_area = 1.728,  // From 1.59.
      .split_crowded = 0.646,  // From 0.524.
      .l2_power = 0.02763,  // From 0.02.
      .floor_uneven = 0.24,  // From 0.1.
      .floor_kn = 0.03,  // From 0.03.
  };
  TileFit half_tile{
      .padded_width = 0.3581,  // From 0.5.
      .reread = 0.0941,  // From 0.0941.
      .a_bytes = 0.1942,  // From 0.203.
      .out_bytes = 0.07814,  // From 0.0793.
      .idle_power = 0.4319,  // From 0.149.
      .skipped = 0.05686,  // From 0.05.
      .product = 0.01945,  // From 0.015.
      .product_width = 0.1222,  // From 0.15.
      .unoverlapped_product = 1,  // From 1.
      .warp = 0.06425,  // From 0.12.
      .warp_width = 0.05814,  // From 0.05.
      .warp_wait = 0.0319,  // From 0.0319.
      .straddle = 2.205,  // From 2.55.
      .l2_late = 0.783,  // From 0.6.
      .l2_late_a = 0.01098,  // From 0.01.
      .l2_a = 0.1544,  // From 0.11.
      .l2_pair = 2.511,  // From 2.
      .l2 = 1.051e-05,  // From 1.2e-05.
      .sm_fill = 0.0005989,  // From 0.0009.
      .dram = 0.9004,  // From 1.0.
      .overlap = 3.779,  // From 3.
      .lap = 0.4431,  // From 0.476.
      .floor = 0.9515,  // From 1.03.
      .floor_idle = 0.6056,  // From 0.536.
      .floor_overlap = 69.46,  // From 30.
      .start = 0.3008,  // From 0.31.
      .start_height = 0.1638,  // From 0.53.
      .start_width = 0.9121,  // From 0.53.
      .short_k = 0.2769,  // From 0.275.
      .whole_sm = 0.21,  // From 0.25.
      .shared_sm = 0.1473,  // From 0.13.
      .no_room = 0.03071,  // From 0.03.
      .no_room_height = 0.162,  // From 0.369.
      .late = 0.1339,  // From 0.681.
      .odd_pair = 0.4428,  // From 0.479.
      .pair = 0.1443,  // From 0.111.
      .quantiser = 1.34,  // From 1.34.
      .tile = 0.5161,  // From 0.288.
      .shared_area = 0.6872,  // From 0.676.
      .area = 0.2378,  // From 0.562.
      .remainder = 0.01,  // From 0.01.
      .split = 0.4353,  // From 0.455.
      .split_each = 0.07154,  // From 0.0575.
      .split_area = 1.757,  // From 1.59.
      .split_crowded = 0.4125,  // From 0.524.
      .l2_power = 0.02245,  // From 0.02.
      .floor_uneven = 0.2256,  // From 0.1.
      .floor_kn = 0.06078,  // From 0.03.
  };
  Fp8StreamFit fp8_stream{
      .reread = 0.2484,  // From 0.243.
      .dram = 1.093,  // From 1.11.
      .dram_idle = 0.2095,  // From 0.1.
      .product = 0.0993,  // From 0.0741.
      .product_tokens = 0.0005927,  // From 0.000752.
      .quantise = 0.009862,  // From 0.00736.
      .warp = 0.1186,  // From 0.131.
      .warp_depth = 0.02467,  // From 0.0234.
      .warp_tokens = 0.002209,  // From 0.0016.
      .warp_quantise = 0.2138,  // From 0.198.
      .sm_fill = 0.0009544,  // From 0.00126.
      .latency_quantise = 0.7794,  // From 0.672.
      .latency = 0.73,  // From 0.589.
      .overlap = 3.389,  // From 3.
      .lap = 0.04114,  // From 0.031.
      .remainder = 0.1365,  // From 0.113.
      .start = 1.018,  // From 1.06.
      .start_warps = 0.03587,  // From 0.0116.
      .turn = 1.494,  // From 1.61.
      .start_tokens = 0.004044,  // From 0.00542.
      .start_quantise = 0.0802,  // From 0.0698.
      .start_quantised = 0.007878,  // From 0.00868.
      .quantiser = 1.706,  // From 1.52.
      .quantiser_late = 0.09782,  // From 0.0862.
      .late = 0.899,  // From 0.677.
      .split = 0.2614,  // From 0.173.
      .split_each = 0.0472,  // From 0.0536.
      .split_output = 0.0001751,  // From 0.000138.
      .output = 8.623e-05,  // From 7.71e-05.
  };
  HalfStreamFit half_stream{
      .reread = 0.2071,  // From 0.05.
      .dram = 1.112,  // From 1.11.
      .sm_fill = 0.0007577,  // From 0.0011.
      .l2 = 9.873e-06,  // From 1.2e-05.
      .product = 0.01387,  // From 0.0128.
      .product_tokens = 0.0002062,  // From 0.0003.
      .warp = 0.1629,  // From 0.152.
      .warp_tokens = 0.0002769,  // From 0.00017.
      .latency = 0.9771,  // From 0.88.
      .start = 1.299,  // From 1.75.
      .no_room = 0.7462,  // From 0.41.
      .turn = 4.455,  // From 1.92.
      .split = 0.1807,  // From 0.12.
      .split_each = 0.03147,  // From 0.02.
      .split_output = 0.0001866,  // From 0.00017.
      .output = 7.945e-05,  // From 4e-05.
      .overlap = 4.213,  // From 4.
  };
  MxWgmmaFit mx_wgmma{
      .to_mean_groups = 0.5489,  // From 0.719.
      .to_mean = 0.08138,  // From 0.0601.
      .crowding = 1.275,  // From 1.23.
      .decode = 0.02629,  // From 0.024.
      .step = 0.01597,  // From 0.0191.
      .step_tokens = 0.0002394,  // From 0.000235.
      .step_overlap = 5.114,  // From 12.
      .lone_step = 0.04457,  // From 0.0483.
      .lone_step_tokens = 1.754e-05,  // From 2.72e-05.
      .overlap = 2.259,  // From 4.
      .l2 = 1.162e-07,  // From 1.34e-07.
      .dram = 0.9088,  // From 1.3.
      .latency = 0.3965,  // From 0.735.
      .lap = 0.01826,  // From 0.0289.
      .tile = 1.464,  // From 1.83.
      .tile_tokens = 0.001399,  // From 0.00429.
      .tile_area = 0.005091,  // From 0.00158.
      .teams = 0.09636,  // From 0.158.
      .split = 0.4234,  // From 0.52.
      .split_each = 0.0531,  // From 0.02.
      .split_area = 0.005738,  // From 0.00683.
      .start = 0.5109,  // From 0.642.
      .no_room = 0.2375,  // From 0.143.
      .groups = 1.163,  // From 1.58.
  };
  MxNarrowFit mx_narrow{
      .to_mean = 0.09282,  // From 0.14.
      .whole_waves = 0.5185,  // From 0.265.
      .span = 0.03256,  // From 0.0505.
      .span_tokens = 0.01244,  // From 0.0206.
      .wait = 0.2516,  // From 0.0992.
      .alone = 4.135,  // From 2.78.
      .dram = 0.4535,  // From 0.794.
      .dram_runs = 0.5142,  // From 0.921.
      .l2 = 0.03694,  // From 0.0556.
      .tile = 0.6869,  // From 1.08.
      .tile_tokens = 0.01575,  // From 0.0288.
      .tile_warps = 0.03447,  // From 0.0192.
      .start = 0.215,  // From 0.202.
      .groups = 0.7059,  // From 1.22.
      .no_room = 0.1534,  // From 0.0872.
      .overlap = 1.398,  // From 4.
      .token_bytes = 0.008355,  // From 0.0138.
  };
};
// clang-format on

}  // namespace warpkiln::matmul
