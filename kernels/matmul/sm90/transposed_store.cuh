// Writes the result of a warp whose operands were swapped: its 16 accumulator rows are rows of b,
// and its accumulator columns are rows of the result.
#pragma once

#include "kernels/device/fetch.cuh"
#include "kernels/device/sm90/barrier.cuh"
#include "kernels/matmul/epilogues/finish.cuh"

namespace warpkiln::matmul {

// Where a warp's sums start and stop: along a, and along b in the kernel's order.
struct OutputPatch {
  int row, end_row;
  int col, end_col;

  // A thread has two rows of b. Those past the end repeat one whose sums are not stored again.
  __device__ int ThreadCol(int i) const {
    return min(col + sm90::LaneIndex() / 4 + 8 * i, end_col - 1);
  }
};

// Whether the result can move in vectors, given that patches start at multiples of 4 columns.
inline bool TakesTransposedVectors(const Operands& op) {
  const MatrixStack &out = op.epilogue.out, &acc = op.epilogue.acc;
  const auto suits = [&](const MatrixStack& stack) {
    return stack.first.dtype == out.first.dtype && stack.first.RowsAlignedTo(8) &&
           stack.layer_stride % 4 == 0;
  };
  return SizeOf(out.first.dtype) == 2 && op.n % 4 == 0 && suits(out) &&
         (!acc.first.data || (suits(acc) && !IsGated(op.epilogue.activation)));
}

// One for each tile. It fetches the bias as the tile starts, and adds it last, since the tensor
// cores would cut every product short to line it up with a large one.
class TransposedStore {
 public:
  __device__ TransposedStore(const Epilogue& epilogue, int expert, OutputPatch patch)
      : epilogue_(epilogue), patch_(patch) {
    const Matrix& bias = epilogue.bias;
    if (!bias.data) return;
    for (int i : {0, 1}) {
      const int64_t at = bias.Offset(expert, epilogue.order[patch.ThreadCol(i)]);
      bias_[i] = FetchFloat(static_cast<char*>(bias.data) + at * SizeOf(bias.dtype), bias.dtype);
    }
  }

  // It takes kChunk sums at a time, since to change them all under a condition would copy them all.
  // Each chunk waits once for acc, so they should be as large as the registers allow.
  template <int kChunk, int N>
  __device__ __forceinline__ void Take(const float (&sum)[N], int layer, bool vectors) const {
    if (__builtin_expect(!vectors, false)) return WriteElements<std::min(kChunk, 8)>(sum, layer);
    if (IsGated(epilogue_.activation)) return WriteGated(sum, layer);
    epilogue_.out.first.dtype == DType::kBFloat16 ? WriteVectors<__nv_bfloat16, kChunk>(sum, layer)
                                                  : WriteVectors<__half, kChunk>(sum, layer);
  }

 private:
  struct Plain {
    static constexpr Offset At(int i) { return {i / 4 * 8 + i % 2, i / 2 % 2 * 8}; }
  };
  struct Gated {
    static constexpr Offset At(int i) { return {i / 2 * 8 + i % 2, 0}; }
  };

  // Transposes an 8 x 8 matrix of 16-bit values, of which lane t holds row t/4, columns 2(t%4), +1.
  static __device__ __forceinline__ uint32_t Transpose8x8(uint32_t pair) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
  }

  // Between the two matrices' pairs and four neighbours in a row, either way.
  static __device__ __forceinline__ uint2 Trade(uint2 pairs) {
    const bool odd = sm90::LaneIndex() % 2;
    const uint32_t traded = __shfl_xor_sync(~0u, odd ? pairs.x : pairs.y, 1);
    return odd ? uint2{traded, pairs.y} : uint2{pairs.x, traded};
  }

  __device__ float Bias(int i) const { return DecodeFloat(bias_[i / 2 % 2], epilogue_.bias.dtype); }

  // Four lanes take one 32-byte sector of a row.
  template <class T, int kChunk, int N>
  __device__ __forceinline__ void WriteVectors(const float (&sum)[N], int layer) const {
    const MatrixStack &acc = epilogue_.acc, &out = epilogue_.out;
    const int lane = LateLaneIndex();
    const int row = patch_.row + lane / 4, col = patch_.col + lane % 2 * 8 + (lane & 2) * 2;
    const int rows = col < patch_.end_col ? patch_.end_row - row : 0;
    const auto start = [&](const MatrixStack& stack) {
      return static_cast<T*>(stack.first.data) + layer * stack.layer_stride +
             row * stack.first.row_stride + col;
    };
    T *from = start(acc), *to = start(out);
#pragma unroll
    for (int first = 0; first < N; first += kChunk) {
      float values[kChunk];
#pragma unroll
      for (int i = 0; i < kChunk; ++i) values[i] = sum[first + i] + Bias(i);
      Activate(epilogue_.activation, values);
      if (__builtin_expect(acc.first.data != nullptr, false)) {
        uint2 loaded[kChunk / 4];
#pragma unroll
        for (int i = 0; i < kChunk; i += 4, Step(from, 8 * acc.first.row_stride)) {
          loaded[i / 4] = 2 * (first + i) < rows ? *reinterpret_cast<uint2*>(from) : uint2{};
        }
#pragma unroll
        for (int i = 0; i < kChunk; i += 4) {
          const uint2 pairs = Trade(loaded[i / 4]);
          const auto addends =
              BitCast<Vector<T, 4>>(uint2{Transpose8x8(pairs.x), Transpose8x8(pairs.y)});
#pragma unroll
          for (int j = 0; j < 4; ++j) values[i + j] += float(addends.values[j]);
        }
      }
#pragma unroll
      for (int i = 0; i < kChunk; i += 4, Step(to, 8 * out.first.row_stride)) {
        const uint2 four = Trade({Transpose8x8(PackPair<T>(values[i], values[i + 1])),
                                  Transpose8x8(PackPair<T>(values[i + 2], values[i + 3]))});
        if (2 * (first + i) < rows) *reinterpret_cast<uint2*>(to) = four;
      }
    }
  }

  // A quad stores a row's eight results.
  template <int N>
  __device__ __forceinline__ void WriteGated(const float (&sum)[N], int layer) const {
    const Matrix& out = epilogue_.out.first;
    const int lane = LateLaneIndex(), row = patch_.row + lane / 4;
    const int rows = patch_.col < patch_.end_col ? patch_.end_row - row : 0;
    const float biases[] = {Bias(0), Bias(2)};
    uint16_t* to = static_cast<uint16_t*>(out.data) + layer * epilogue_.out.layer_stride +
                   row * out.row_stride + patch_.col / 2 + lane % 4 * 2;
    WithGate(epilogue_, [&](auto gate) {
#pragma unroll
      for (int i = 0; i < N; i += 4, Step(to, 8 * out.row_stride)) {
        const float first = gate(sum[i] + biases[0], sum[i + 2] + biases[1]);
        const float second = gate(sum[i + 1] + biases[0], sum[i + 3] + biases[1]);
        const uint32_t pair =
            Transpose8x8(out.dtype == DType::kBFloat16 ? PackPair<__nv_bfloat16>(first, second)
                                                       : PackPair<__half>(first, second));
        if (2 * i < rows) *reinterpret_cast<uint32_t*>(to) = pair;
      }
    });
  }

  // For any output, acc and activation. The loop keeps the code small.
  template <int kChunk, int N>
  __device__ __forceinline__ void WriteElements(const float (&sum)[N], int layer) const {
    const int lane = LateLaneIndex();
#pragma unroll 1
    for (int first = 0; first < min(N, (patch_.end_row - patch_.row + 1) / 2); first += kChunk) {
      float values[kChunk];
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (i < kChunk || i / kChunk * kChunk == first) values[i % kChunk] = sum[i];
      }
#pragma unroll
      for (int i = 0; i < kChunk; ++i) values[i] += Bias(i);
      const int row = patch_.row + 2 * first + lane % 4 * 2, rows = patch_.end_row - row;
      if (IsGated(epilogue_.activation)) {
        float gated[kChunk / 2] = {};
        Gate<2>(epilogue_, values, gated);
        const int col = patch_.col / 2 + lane / 4;
        Finish<Gated>(epilogue_, layer, {row, col, rows, patch_.end_col / 2 - col}, gated);
      } else {
        const int col = patch_.col + lane / 4;
        Finish<Plain>(epilogue_, layer, {row, col, rows, patch_.end_col - col}, values);
      }
    }
  }

  const Epilogue& epilogue_;
  OutputPatch patch_;
  uint32_t bias_[2] = {0x80000000, 0x80000000};  // kNothing.
};

}  // namespace warpkiln::matmul
