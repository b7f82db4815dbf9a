// Any shape and any strides, one element at a time. 32 lanes keep a row in shared memory. Each
// touches only its own columns, so there are no barriers.
#include "kernels/device/activation.cuh"
#include "kernels/device/grid.cuh"
#include "kernels/runtime/launch.h"
#include "kernels/ssu/launch.h"
#include "kernels/ssu/sequence.cuh"

namespace warpkiln::ssu {
namespace {

struct Params {
  Tiling tiling;
  Operands op;
};

struct StoredRow {
  char* values;
  int64_t stride;
  char* scale;
};

class Row {
 public:
  __device__ Row(const Operands& op, uint32_t row, float* values)
      : op_(op), row_(row), lane_(threadIdx.x % kMaxLanes), values_(values) {
    const auto [head, channel] = op.dim.Divide(row);
    head_ = head;
    channel_ = channel;
  }

  __device__ StoredRow InState(int slot) const {
    return {op_.state.At(slot, head_, channel_), op_.state.strides[3],
            op_.scale.At(slot, head_, channel_)};
  }

  __device__ StoredRow InHistory(int entry, uint32_t t) const {
    return {op_.history.At(entry, t, head_, channel_), op_.history.strides[4],
            op_.history_scale.At(entry, t, head_, channel_)};
  }

  __device__ void Load(StoredRow from) {
    const bool scaled = op_.state.dtype == DType::kInt16;
    const float scale = scaled ? *reinterpret_cast<float*>(from.scale) : 1.f;
    ForColumns([&](uint32_t n) {
      const char* address = from.values + n * from.stride;
      values_[n] = scaled ? *reinterpret_cast<const int16_t*>(address) * scale
                          : LoadFloat(address, op_.state.dtype, 0);
    });
  }

  __device__ void Advance(const Tile& tile, uint32_t token) {
    const auto load = [](const auto& tensor, auto... indices) {
      return DecodeFloat(FetchFloat(tensor.At(indices...), tensor.dtype), tensor.dtype);
    };
    const float x = load(op_.x, tile.sequence, token, head_, channel_);
    float step = load(op_.dt, tile.sequence, token, head_, channel_);
    if (op_.dt_bias) step += load(op_.dt_bias, head_, channel_);
    if (op_.softplus) step = Softplus(step);

    float sum = 0.f;
    ForColumns([&](uint32_t n) {
      const float a = load(op_.a, head_, channel_, n);
      const float b = load(op_.b, tile.sequence, token, tile.group, n);
      const float c = load(op_.c, tile.sequence, token, tile.group, n);
      values_[n] = fmaf(step * x, b, values_[n] * Exp2(step * kLog2E * a));
      sum = fmaf(values_[n], c, sum);
    });
    float result = SumOverLanes(sum, kMaxLanes);
    if (lane_ != 0) return;
    if (op_.d) result = fmaf(load(op_.d, head_, channel_), x, result);
    if (op_.z) result *= Silu(load(op_.z, tile.sequence, token, head_, channel_));
    StoreFloat(op_.out.At(tile.sequence, token, head_, channel_), op_.out.dtype, 0, result);
  }

  __device__ void Store(StoredRow to, uint32_t slot_key) const {
    if (op_.state.dtype == DType::kInt16) {
      uint32_t largest = 0;
      ForColumns([&](uint32_t n) { largest = max(largest, MagnitudeBits(values_[n])); });
      const float scale = Int16Scale(MaxOverLanes(largest, kMaxLanes));
      // Every lane writes it, so that each can read it back with no barrier.
      *reinterpret_cast<float*>(to.scale) = scale;
      ForColumns([&](uint32_t n) {
        *reinterpret_cast<int16_t*>(to.values + n * to.stride) = RoundToInt16(values_[n], scale);
      });
      return;
    }
    ForColumns([&](uint32_t n) {
      float value = values_[n];
      if (op_.seed) {
        const uint32_t noise = Noise(Absorb(slot_key, row_), n);
        value = op_.state.dtype == DType::kFloat16
                    ? RoundStochastically<__half>(value, noise)
                    : RoundStochastically<__nv_bfloat16>(value, noise);
      }
      StoreFloat(to.values + n * to.stride, op_.state.dtype, 0, value);
    });
  }

 private:
  template <class Body>
  __device__ void ForColumns(Body body) const {
#pragma unroll 1
    for (uint32_t n = lane_; n < op_.dstate; n += kMaxLanes) body(n);
  }

  const Operands& op_;
  const uint32_t row_, lane_;
  uint32_t head_, channel_;
  float* const values_;
};

__global__ void AnyStrides(const __grid_constant__ Params params) {
  float* const rows = DynamicShared<float>();
  const Operands& op = params.op;
  const Tile tile = params.tiling.Locate(op, blockIdx.x);
  AwaitPreviousKernel();

  const Tokens sequence = ClaimTokens(op, tile);
  const int slot = TreeSourceSlot(op, tile.sequence, FetchSource(op, tile.sequence));
  if (slot < 0) return ZeroOutput(op, tile, sequence);
  const uint32_t tile_row = threadIdx.x / kMaxLanes;
  if (tile_row >= tile.rows) return;

  Row row(op, tile.first_row + tile_row, rows + tile_row * op.dstate);
  row.Load(row.InState(slot));
  for (uint32_t t = 0; t < sequence.count; ++t) {
    const Step step = PlanStep(op, tile.sequence, slot, t, sequence.count);
    if (step.parent >= 0) row.Load(row.InHistory(step.entry, step.parent));
    row.Advance(tile, sequence.first + t);
    if (step.entry >= 0) row.Store(row.InHistory(step.entry, t), step.key);
    if (step.slot >= 0) row.Store(row.InState(step.slot), step.key);
  }
}

}  // namespace

void LaunchStrided(const Operands& op, const Schedule& schedule, Stream stream) {
  const Params params{Tiling(op, schedule.rows), op};
  Launch<AnyStrides>({params.tiling.Blocks(op), schedule.threads, schedule.shared_bytes}, params,
                     stream);
}

}  // namespace warpkiln::ssu
