// The FP8 GEMM for large M: persistent and warp-specialised.
//
// One warp loads tiles by TMA and one copies scales, into a ring of stages that runs on across
// output tiles. Each consumer warpgroup multiplies 64 rows. The tensor cores keep only about 14
// bits of a sum, so each product over 128 of K is scaled and added in float32; while one warpgroup
// does that, the other has the tensor cores.
#pragma once

#include "cutlass/arch/reg_reconfig.h"
#include "kernels/device/grid.cuh"
#include "kernels/fp8_gemm/sm90/scales.cuh"
#include "kernels/fp8_gemm/sm90/tile_epilogue.cuh"
#include "kernels/fp8_gemm/sm90/tile_order.cuh"
#include "kernels/runtime/cuda.h"
#include "kernels/runtime/tensor_map.h"

namespace warpkiln::fp8_gemm {

struct TileParams {
  CUtensorMap a_map, b_map, out_map;
  Operands op;
  TileOrder order;
  int stages;
  int a_rows;  // Loaded for each tile: fewer than it has if M is small, as TMA pads slowly.
  bool store_by_tma;
  int flags;
};

template <TileShape kShape>
class TileBlock {
 public:
  __device__ TileBlock(const TileParams& params, char* shared)
      : p_(params),
        staging_(shared),
        tiles_(shared + kShape.staging_bytes()),
        controls_(reinterpret_cast<Control*>(tiles_ + params.stages * kTileBytes)) {}

  __device__ void InitBarriers() const {
    if (threadIdx.x < p_.stages) {
      controls_[threadIdx.x].full.init(1 + 32);  // The tile loader, and the scale loader's lanes.
      controls_[threadIdx.x].empty.init(kShape.consumer_warps() * p_.order.cluster);
    }
    sm90::PublishBarriers(p_.order.cluster > 1);
  }

  // One thread.
  __device__ void LoadTiles() const {
    const TileOrder& order = p_.order;
    // A pair loads half each of the operand that it shares.
    const int rank = blockIdx.x & (order.cluster - 1);
    const int a_skip = order.pair_n > 1 ? rank * p_.a_rows / 2 : 0;
    const int b_skip = order.pair_m > 1 ? rank * kCols / 2 : 0;
    const auto load = [](const CUtensorMap& map, int row, int k, char* to, sm90::Barrier& full,
                         int sharers, sm90::CacheHint hint) {
      sharers > 1 ? sm90::MulticastBox(map, row, k, to, full, 0b11, hint)
                  : sm90::LoadBox(map, row, k, to, full, hint);
    };
    const auto b_hint = p_.flags & 1 ? sm90::CacheHint::EVICT_FIRST : sm90::CacheHint::EVICT_NORMAL;
    sm90::PrefetchTensorMap(p_.a_map);
    sm90::PrefetchTensorMap(p_.b_map);
    AwaitPreviousKernel();

    sm90::RingPosition ring;
    order.ForEachTile([&](int tile_m, int tile_n) {
#pragma unroll 1
      for (int k = 0; k < p_.op.k; k += kBlockK, ring.Advance(p_.stages)) {
        Control& control = controls_[ring.stage];
        char* a = tiles_ + ring.stage * kTileBytes;
        char* b = a + kRows * kBlockK;
        control.empty.wait(ring.phase ^ 1);
        control.full.arrive_and_expect_tx((p_.a_rows + kCols) * kBlockK);
        load(p_.b_map, tile_n * kCols + b_skip, k, b + b_skip * kBlockK, control.full, order.pair_m,
             b_hint);
        load(p_.a_map, tile_m * kRows + a_skip, k, a + a_skip * kBlockK, control.full, order.pair_n,
             sm90::CacheHint::EVICT_NORMAL);
      }
    });
    // The peer's consumers arrive on our barriers, so this block must outlive their last arrival.
    for (int i = 0; order.cluster > 1 && i < p_.stages; ++i, ring.Advance(p_.stages)) {
      controls_[ring.stage].empty.wait(ring.phase ^ 1);
    }
  }

  // One warp.
  __device__ void LoadScales() const {
    const Operands& op = p_.op;
    const int lane = sm90::LaneIndex();
    AwaitPreviousKernel();
    sm90::RingPosition ring;
    p_.order.ForEachTile([&](int tile_m, int tile_n) {
      // Scales that would lie outside the matrices stay unset: they affect no stored output.
      const int col = tile_n * kCols + lane * kScaleCols, b_row = col >> op.b_scale_shift;
      const int b_end = min((tile_n + 1) * kCols, op.n);
      ScaleCursor<32, kRows / 32> a(op.a_scale, tile_m * kRows + lane, op.m, 0);
      ScaleCursor<32, CeilDiv(kShape.b_scales(), 32)> b(
          op.b_scale, b_row, kShape.row_scales ? b_end : b_row + (col < b_end), 0);
#pragma unroll 1
      for (int block = 0; block < op.k_blocks; ++block, ring.Advance(p_.stages)) {
        Control& control = controls_[ring.stage];
        control.empty.wait(ring.phase ^ 1);
        a.CopyNext(control.a_scale + lane);
        b.CopyNext(control.b_scale + lane);
        sm90::ArriveAfterCopies(control.full);
      }
    });
  }

  // Each consumer warp.
  __device__ void Consume(int warp) const {
    const Operands& op = p_.op;
    char* buffer = staging_ + warp * (kShape.staging_bytes() / kShape.consumer_warps());
    if (p_.store_by_tma && threadIdx.x == 0) sm90::PrefetchTensorMap(p_.out_map);
    AwaitPreviousKernel();

    sm90::RingPosition ring;
    p_.order.ForEachTile([&](int tile_m, int tile_n) {
      const int row = tile_m * kRows + warp * sm90::kWarpRows, col = tile_n * kCols;
      float sum[kCols / 2];
      StartFromBias(col, sum);
#pragma unroll 1
      for (int block = 0; block < op.k_blocks; ++block, ring.Advance(p_.stages)) {
        Accumulate(warp, ring, sum);
      }
      if (row >= op.m || col >= op.n) return;
      if (!p_.store_by_tma) {
        StoreByThreads(sum, op, row, col, buffer);
      } else if (op.out.dtype == DType::kBFloat16) {
        StoreByTma<kShape, __nv_bfloat16>(sum, p_.out_map, row, col, buffer);
      } else {
        StoreByTma<kShape, __half>(sum, p_.out_map, row, col, buffer);
      }
    });
    if (sm90::LaneIndex() == 0) sm90::AwaitStoreReads();
  }

 private:
  static constexpr int kRows = kShape.rows, kCols = kShape.cols;
  static constexpr int kPartCols = kCols / kShape.parts(), kScaleCols = kShape.scale_cols();
  static constexpr int kTileBytes = kShape.tile_bytes();

  struct alignas(16) Control : sm90::StageBarriers {
    float a_scale[kRows];
    float b_scale[kShape.b_scales()];
  };
  static_assert(sizeof(Control) == kShape.control_bytes());

  // The column, within the tile, of a thread's accumulator i.
  static __device__ int ColumnOf(int i) { return i / 4 * 8 + sm90::LaneIndex() % 4 * 2 + i % 2; }

  __device__ void StartFromBias(int col, float (&sum)[kCols / 2]) const {
    const Matrix& bias = p_.op.bias;
#pragma unroll
    for (float& value : sum) value = 0;
    if (!bias.data) return;
    WithFloatType(bias.dtype, [&]<class T>(T) {
#pragma unroll
      for (int i = 0; i < kCols / 2; ++i) {
        const int n = min(col + ColumnOf(i), p_.op.n - 1);
        sum[i] =
            i % 4 < 2 ? float(static_cast<const T*>(bias.data)[n * bias.col_stride]) : sum[i - 2];
      }
    });
  }

  // Adds one stage's scaled product to `sum`, and frees the stage.
  __device__ void Accumulate(int warp, sm90::RingPosition ring, float (&sum)[kCols / 2]) const {
    const int lane = sm90::LaneIndex();
    Control& control = controls_[ring.stage];
    const auto stage = sm90::TileDescriptor(tiles_) + ring.stage * kTileBytes;
    const auto a = stage + warp / 4 * sm90::kWarpgroupRows * kBlockK;
    const float* a_scales = control.a_scale + warp * sm90::kWarpRows + lane / 4;
    control.full.wait(ring.phase);
#pragma unroll
    for (int part = 0; part < kCols; part += kPartCols) {
      float product[kPartCols / 2], scale[kPartCols / 2];
      sm90::StartE4m3Product(a, stage + (kRows + part) * kBlockK, product);
      // Most of these are equal, and the compiler keeps one register for each distinct value.
#pragma unroll
      for (int i = 0; i < kPartCols / 2; ++i) {
        const int column = part + (kShape.row_scales ? ColumnOf(i) : i / 4 * 8);
        scale[i] = a_scales[i / 2 % 2 * 8] * control.b_scale[column / kScaleCols];
      }
      sm90::AwaitProduct(product);
      if (part + kPartCols == kCols) {
        __syncwarp();
        control.empty.arrive(lane, lane < p_.order.cluster);  // In each block that loads for us.
      }
#pragma unroll
      for (int i = 0; i < kPartCols / 2; ++i) {
        sum[part / 2 + i] = fmaf(scale[i], product[i], sum[part / 2 + i]);
      }
    }
  }

  const TileParams& p_;
  char* staging_;
  char* tiles_;
  Control* controls_;
};

// nvcc cannot take a struct as a kernel's template argument, so the shape comes in pieces.
template <int kRows, int kCols, bool kRowScales, int kThreads, int kBlocksPerSm>
__global__ __launch_bounds__(kThreads,
                             kBlocksPerSm) void TileKernel(const
                                                           __grid_constant__ TileParams params) {
  constexpr TileShape kShape{kRows, kCols, kRowScales};
  extern __shared__ __align__(1024) char shared[];
  const TileBlock<kShape> block(params, shared);
  block.InitBarriers();
  const int warp = sm90::WarpIndex(), producer = warp - kShape.consumer_warps();
  if (producer >= 0) {
    if constexpr (kShape.trades_registers()) cutlass::arch::warpgroup_reg_dealloc<56>();
    if (producer == 0 && cute::elect_one_sync()) block.LoadTiles();
    if (producer == 1) block.LoadScales();
  } else {
    if constexpr (kShape.trades_registers()) cutlass::arch::warpgroup_reg_alloc<224>();
    block.Consume(warp);
  }
}

template <TileShape kShape>
void LaunchTile(const Operands& op, const Schedule& schedule, Stream stream) {
  constexpr int kBandRows = 2048;
  const int cell_rows = kShape.rows * schedule.pair_m, cells_m = CeilDiv(op.m, cell_rows);
  TileParams params{
      .op = op,
      .order = {schedule.pair_m, schedule.pair_n, schedule.pair_m * schedule.pair_n, cells_m,
                CeilDiv(op.n, kShape.cols * schedule.pair_n),
                std::min(cells_m, (schedule.flags & 2   ? 1024
                                   : schedule.flags & 4 ? 4096
                                                        : kBandRows) /
                                      cell_rows)},
      .stages = schedule.stages,
      .a_rows = std::min(kShape.rows, schedule.pair_n > 1 ? RoundUp(op.m, 16) : op.m),
      .store_by_tma = SizeOf(op.out.dtype) == 2 && TmaCanAddress(op.out),
      .flags = schedule.flags,
  };
  params.a_map = MakeTensorMap(op.a, op.m, op.k, {params.a_rows / schedule.pair_n, kBlockK, true});
  params.b_map = MakeTensorMap(op.b, op.n, op.k, {kShape.cols / schedule.pair_m, kBlockK, true});
  if (params.store_by_tma) {
    params.out_map = MakeTensorMap(op.out, op.m, op.n, {sm90::kWarpRows, kShape.box_cols(), true});
  }
  Launch<TileKernel<kShape.rows, kShape.cols, kShape.row_scales, kShape.threads(),
                    kShape.blocks_per_sm()>>(
      {unsigned(schedule.blocks), kShape.threads(), kShape.shared_bytes(schedule.stages),
       params.order.cluster},
      params, stream);
}

template <TileShape kShape>
Variant TileVariant() {
  return {
      .name = Concat("sm90_tile_", kShape.rows, "x", kShape.cols,
                     kShape.row_scales ? "_row_scales" : ""),
      .refusal = [](const Problem& problem,
                    const DeviceFacts& device) { return TileRefusal(kShape, problem, device); },
      .schedules = [](const Problem& problem,
                      const DeviceFacts& device) { return TileSchedules(kShape, problem, device); },
      .launch = LaunchTile<kShape>,
  };
}

}  // namespace warpkiln::fp8_gemm
