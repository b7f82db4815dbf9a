// Brings the queries and the new key and value into shared memory, and norms and rotates them
// there. A thread takes eight columns of a row.
#pragma once

#include "kernels/decode_attention/sm80/work.cuh"
#include "kernels/device/lanes.cuh"
#include "kernels/device/latency.cuh"
#include "kernels/rms_norm/factor.cuh"

namespace warpkiln::decode_attention {

template <class T, int kDim>
class Heads {
 public:
  __device__ Heads(const MmaParams& p, const Work& work) : p_(p), op_(p.op), work_(work) {}

  // Works out this thread's first copies, so that they can start right after the wait.
  __device__ void Aim(const Span& span) {
#pragma unroll
    for (int i = 0; i < kAimed; ++i) aimed_[i] = CopyOf(threadIdx.x + i * blockDim.x, span);
  }

  // The tables may be in DRAM, where the heads come straight from the previous kernel.
  __device__ void Prefetch() const {
    if (threadIdx.x < kTableChunks && aimed_[0].wanted) PrefetchLine(aimed_[0].from);
    if (op_.sinks && threadIdx.x == 0) PrefetchLine(op_.sinks.At(work_.first_head));
  }

  // Makes one group of asynchronous copies.
  __device__ void Fetch(const Span& span) const {
    const uint32_t chunks = kTableChunks + (work_.rows + 2) * kChunks;
#pragma unroll
    for (int i = 0; i < kAimed; ++i) {
      if (threadIdx.x + i * blockDim.x < chunks) aimed_[i].Start();
    }
#pragma unroll 1
    for (uint32_t i = threadIdx.x + kAimed * blockDim.x; i < chunks; i += blockDim.x) {
      CopyOf(i, span).Start();
    }
    sm80::CommitCopies();
  }

  // All threads call it once their copies have landed.
  __device__ void Transform() const {
    __syncthreads();
    const uint32_t half = op_.rotary_half, rows = work_.rows + (op_.k ? 1 : 0);
    if (!op_.q_norm && !op_.k_norm && !half) return;
    const uint32_t chunk = threadIdx.x % kChunks, col = 8 * chunk;
    const bool turns = col < 2 * half, is_first = col < half;
    const uint32_t partner = is_first ? chunk + half / 8 : chunk - half / 8;
    const uint32_t pair = is_first ? col : turns ? col - half : 0;
#pragma unroll 1
    for (uint32_t first = work_.warp * 32 / kChunks; first < rows; first += blockDim.x / kChunks) {
      const uint32_t row = first + work_.lane / kChunks;
      const bool is_key = row == work_.rows;
      Packet& stored = *SharedAt<Packet>(Offset(row, chunk));
      Packet words{};
      if (row < rows) words = stored;
      float values[8], weights[8], cos[8], sin[8], squares = 0;
      LoadTable(is_key, is_key ? op_.k_norm.dtype : op_.q_norm.dtype, col, weights);
      LoadTable(2, op_.cos_sin.dtype, pair, cos);
      LoadTable(2, op_.cos_sin.dtype, half + pair, sin);
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] = ValueOf<T>(words, i);
#pragma unroll
      for (const float value : values) squares = fmaf(value, value, squares);
      const float factor = RmsFactor(SumOverLanes(squares, kChunks), op_.inverse_dim, op_.eps);
      const bool norms = col < op_.dim && (is_key ? bool(op_.k_norm) : bool(op_.q_norm));
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float value = norms ? values[i] * factor * weights[i] : values[i];
        const float other = FromLane(value, partner, kChunks) * (is_first ? -sin[i] : sin[i]);
        values[i] = turns ? fmaf(value, cos[i], other) : value;
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) words.values[i] = PackPair<T>(values[2 * i], values[2 * i + 1]);
      if (row < rows) stored = words;
    }
    __syncthreads();
  }

  __device__ uint32_t Offset(uint32_t row, uint32_t chunk) const {
    return p_.layout.heads + sm80::Swizzled<2 * kDim>::Offset(row, chunk);
  }

 private:
  static constexpr int kChunks = kDim / 8, kAimed = 2;
  static constexpr int kTableBytes = 4 * kDim, kTableChunks = 3 * kTableBytes / 16;

  struct Copy {
    uint32_t to;
    const char* from;
    bool wanted;

    __device__ void Start() const { CopyOrZeroAsync(to, from, wanted); }
  };

  // The chunks of the three tables come first, then those of the rows.
  __device__ Copy CopyOf(uint32_t index, const Span& span) const {
    if (index < kTableChunks) {
      const uint32_t table = 16 * index / kTableBytes, byte = 16 * index % kTableBytes;
      const Strided<1>& norm = table ? op_.k_norm : op_.q_norm;
      const bool angles = table == 2;
      const uint32_t count = angles ? (span.end ? 2 * op_.rotary_half : 0) : norm ? op_.dim : 0;
      const bool wide = (angles ? op_.cos_sin.dtype : norm.dtype) == DType::kFloat32;
      return {SharedAddress(p_.layout.tables + 16 * index),
              (angles ? op_.cos_sin.At(span.end - 1) : norm.data) + byte,
              byte < count * (wide ? 4 : 2)};
    }
    const uint32_t row = (index - kTableChunks) / kChunks, chunk = index % kChunks;
    const bool is_query = row < work_.rows;
    const Strided<3>& from = is_query ? op_.q : row == work_.rows ? op_.k : op_.v;
    return {SharedAddress(Offset(row, chunk)),
            from.At(work_.sequence, is_query ? work_.first_head + row : work_.kv_head) + 16 * chunk,
            from && 8 * chunk < op_.dim};
  }

  // Eight values of a table in float32 or T.
  __device__ void LoadTable(uint32_t table, DType dtype, uint32_t col, float (&values)[8]) const {
    const uint32_t start = p_.layout.tables + table * kTableBytes;
    if (dtype == DType::kFloat32)
      return ToFloats(*SharedAt<Vector<float, 8>>(start + 4 * col), values);
    const Packet words = *SharedAt<Packet>(start + 2 * col);
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] = ValueOf<T>(words, i);
  }

  const MmaParams& p_;
  const Operands& op_;
  const Work& work_;
  Copy aimed_[kAimed];
};

}  // namespace warpkiln::decode_attention
