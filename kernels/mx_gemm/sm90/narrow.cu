// 4-bit weights times a few rows of bfloat16, with no producer, ring or cluster to start up.
//
// A block takes up to 48 rows of weights and the whole of K, and its warps take the spans of K in
// turn. A warp copies its own span while it multiplies the one before, and the warps' sums are
// added in a fixed order at the end.
//
// A sum does not care about the order of K, so a thread takes a whole block of 32 weights with its
// scale or two, and the same 32 values of a token. wgmma, which reads the tokens itself, cannot do
// that.
#include "kernels/device/fetch.cuh"
#include "kernels/device/grid.cuh"
#include "kernels/device/latency.cuh"
#include "kernels/device/sm80/mma.cuh"
#include "kernels/device/sm80/shared.cuh"
#include "kernels/matmul/epilogues/finish.cuh"
#include "kernels/mx_gemm/sm90/decode.cuh"
#include "kernels/mx_gemm/sm90/narrow_shape.h"
#include "kernels/mx_gemm/variants.h"
#include "kernels/runtime/launch.h"

namespace warpkiln::matmul::mx {
namespace {

constexpr int kOutputLanes = 64;  // The threads that write a row of the output.
constexpr int kSpan = NarrowLayout::kSpan;
constexpr int kTokenBytes = 2 * kSpan;

struct Params {
  Operands op;
  NarrowLayout layout;
  uint32_t strips;       // Tiles along N.
  uint32_t early_bytes;  // Of each row of b, to prefetch.
};

// The scales of `rows` rows, if they are contiguous. One thread calls it.
__device__ __forceinline__ void PrefetchScales(const Matrix& scales, int first_row, int rows,
                                               int blocks) {
  if (!scales.data || scales.col_stride != 1 || scales.row_stride != blocks) return;
  const uint64_t start = reinterpret_cast<uint64_t>(scales.data) + scales.Offset(first_row, 0);
  const int64_t bytes = min(int64_t{rows} * blocks, int64_t{1} << 16);
  const uint64_t begin = (start + 15) / 16 * 16, end = (start + bytes) / 16 * 16;
  if (end > begin) PrefetchBytes(reinterpret_cast<const void*>(begin), end - begin);
}

// Starts copying 16 bytes, or zeros if `real` is false.
__device__ __forceinline__ void CopyAsync(void* shared, const void* global, bool real = true) {
  sm80::CopyChunkOrZerosAsync<256>(cute::cast_smem_ptr_to_uint(shared), global, real);
}

// Where the 16-byte `piece` of a token's span is kept, so that no access has a bank conflict.
__device__ __forceinline__ int TokenOffset(int token, int piece) {
  return token * kTokenBytes + (piece ^ piece / 8 * 2 ^ token % 2) * 16;
}

// In floats. The padding spreads a warp's stores over the banks.
constexpr int SumsStride(int slabs) { return 16 * slabs + 4; }

// One warp's part of a tile. Lane l has block l % 4 of each span, in row l / 4 of every eight. A
// slab is the 16 rows of one mma.
template <int kTokens, int kSlabs, MxFormat kFormat>
class Warp {
 public:
  // It reads nothing yet.
  __device__ Warp(const Operands& op, char* shared, RowTile tile, int first_col, int cols)
      : op_(op),
        weights_(reinterpret_cast<Packet*>(shared) + sm90::LaneIndex()),
        tokens_(shared + 16 * kSlabs * kSpan / 2),
        rows_(tile.end_row - tile.row),
        cols_(cols),
        a_(Early(static_cast<char*>(op_.a.first.data) +
                 2 * op_.a.first.Offset(tile.row + sm90::LaneIndex() / 16, 0))),
        b_(RowOf(op_.b[tile.expert], first_col)),
        scales_(RowOf(op_.b_scale[tile.expert], first_col)) {}

  // Starts fetching the span at `k`. Past the end of K the tokens are zeros, and the weights are
  // whatever was there, under a finite scale. Rows past the tile give sums that are never stored.
  __device__ void Fetch(uint32_t k) {
    const int lane = sm90::LaneIndex();
    const uint32_t block = k / kMxBlockSize + lane % 4;
    const int cols = block < uint32_t(op_.k) / kMxBlockSize ? cols_ - lane / 4 : 0;
    const char* from = b_ + 16 * block;
#pragma unroll
    for (int i = 0; i < 2 * kSlabs; ++i, from += 8 * op_.b.first.row_stride) {
      if (8 * i < cols) CopyAsync(weights_ + 32 * i, from);
    }

    const uint32_t token_k = k + lane % 16 * 8;
    const bool real = token_k < op_.k;
    from = a_ + (real ? 2 * token_k : 0);
    char* const to = tokens_ + TokenOffset(lane / 16, lane % 16);
#pragma unroll
    for (int i = 0; i < kTokens; i += 2, from += 4 * op_.a.first.row_stride) {
      if (i + lane / 16 < rows_) CopyAsync(to + i * kTokenBytes, from, real);
    }

    const Matrix& scales = op_.b_scale.first;
    from = scales_ + block * (kIsNvfp4 ? 2 : scales.col_stride);
#pragma unroll
    for (int i = 0; i < 2 * kSlabs; ++i, from += 8 * scales.row_stride) {
      codes_[i] = scales.data && 8 * i < cols ? *reinterpret_cast<const ScaleCodes<kFormat>*>(from)
                  : kIsNvfp4                  ? 0
                                              : kUnitScale;
    }
  }

  // Takes the span that was fetched into registers, fetches the one at `next_k`, and multiplies.
  __device__ void Advance(uint32_t next_k) {
    Span span;
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kTokens / 2; ++i) {
      const int token = kTokens > 8 ? sm90::LaneIndex() / 4 : min(sm90::LaneIndex() / 4, rows_ - 1);
      span.tokens[i / 4][i % 4] =
          *reinterpret_cast<const Packet*>(tokens_ + i / 4 * 8 * kTokenBytes +
                                           TokenOffset(token, sm90::LaneIndex() % 4 * 4 + i % 4));
    }
    uint32_t any = 0;
#pragma unroll
    for (int i = 0; i < kSlabs; ++i) {
      span.weights[i][0] = weights_[64 * i], span.weights[i][1] = weights_[64 * i + 32];
      any |= span.codes[i] = codes_[2 * i] | codes_[2 * i + 1] << 16;
    }
    __syncwarp();
    if (next_k < op_.k) Fetch(next_k);
    __builtin_expect(kIsNvfp4 || CanFold(any), true) ? Multiply<true>(span) : Multiply<false>(span);
  }

  // Overwrites what it has staged with its sums: a row of SumsStride() for each token.
  __device__ void Publish(float* sums) const {
    constexpr int stride = SumsStride(kSlabs);
    sums += sm90::LaneIndex() % 4 * 2 * stride + sm90::LaneIndex() / 4;
#pragma unroll
    for (int i = 0; i < kSlabs * kTokens / 2; ++i) {
      const int slab = i / (kTokens / 2), octet = i / 4 % (kTokens / 8);
      sums[(8 * octet + i % 2) * stride + 16 * slab + i / 2 % 2 * 8] = sums_[slab][octet][i % 4];
    }
  }

 private:
  static constexpr bool kIsNvfp4 = kFormat == MxFormat::kNvfp4;

  struct Span {
    Packet tokens[kTokens / 8][4];
    Packet weights[kSlabs][2];
    uint32_t codes[kSlabs];  // Of the two rows' scales.
  };

  __device__ static const char* RowOf(const Matrix& bytes, int first_row) {
    return Early(static_cast<char*>(bytes.data) +
                 bytes.Offset(int64_t{first_row} + sm90::LaneIndex() / 4, 0));
  }

  template <bool kFolded>
  __device__ void Multiply(const Span& span) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        sm90::Fragment fragments[2];
        const uint32_t factors = FactorsOf<kFormat, kFolded>(span.codes[slab], word / 2);
        DecodeEight<kFormat, kFolded>(span.weights[slab][0].values[word],
                                      span.weights[slab][1].values[word], factors, fragments);
#pragma unroll
        for (int i = 0; i < kTokens / 4; ++i) {
          constexpr int kOctets = kTokens / 8;
          const int step = i / kOctets, octet = i % kOctets;
          const uint32_t* b = span.tokens[octet][word].values + 2 * step;
          sm80::Mma<DType::kBFloat16>(sums_[slab][octet], fragments[step], b[0], b[1]);
        }
      }
    }
  }

  const Operands& op_;
  Packet* const weights_;
  char* const tokens_;
  const int rows_, cols_;
  const char *const a_, *const b_, *const scales_;
  uint32_t codes_[2 * kSlabs];
  float sums_[kSlabs][kTokens / 8][4] = {};
};

template <int kTokens, int kSlabs, MxFormat kFormat>
__global__ __launch_bounds__(32 * NarrowLayout::kMaxWarps) void NarrowKernel(
    const __grid_constant__ Params p) {
  extern __shared__ __align__(128) char staged[];
  const Operands& op = p.op;
  const NarrowLayout& layout = p.layout;
  const uint32_t row_tile = blockIdx.x / p.strips;
  const int first_col = (blockIdx.x - row_tile * p.strips) * layout.weight_rows;
  const int cols = min(layout.weight_rows, op.n - first_col);

  // Only a dense product knows its weights before the previous kernel has ended.
  if (op.row_tiles.list) {
    AwaitPreviousKernel();
    if (row_tile >= op.row_tiles.count()) return;
  }
  const RowTile tile = op.row_tiles[row_tile];
  const int index = sm90::WarpIndex();
  if (threadIdx.x == 0) {
    PrefetchScales(op.b_scale[tile.expert], first_col, cols, op.k / BlockSizeOf(kFormat));
  }
  if (p.early_bytes && cute::elect_one_sync()) {
    const Matrix& b = op.b.first;
#pragma unroll 1
    for (int col = index; col < cols; col += layout.warps) {
      PrefetchBytes(static_cast<char*>(b.data) + b.Offset(first_col + col, 0), p.early_bytes);
    }
  }
  __syncwarp();
  char* const own = staged + index * layout.warp_bytes;
  Warp<kTokens, kSlabs, kFormat> warp(op, own, tile, first_col, cols);
  if (!op.row_tiles.list) {
    TouchParameters(p);
    AwaitPreviousKernel();
  }

  uint32_t k = index * kSpan;
  warp.Fetch(k);
  const int col = threadIdx.x % kOutputLanes;
  const bool biased = op.epilogue.bias.data && col < cols;
  const uint32_t bias = biased
                            ? FetchFloat(static_cast<const char*>(op.epilogue.bias.data) +
                                             op.epilogue.bias.Offset(tile.expert, first_col + col) *
                                                 SizeOf(op.epilogue.bias.dtype),
                                         op.epilogue.bias.dtype)
                            : 0;
  constexpr bool kIsNvfp4 = kFormat == MxFormat::kNvfp4;
  const float factor =
      kIsNvfp4 && col < cols ? op.b_global_scale.At(tile.expert, first_col + col) : 1;
#pragma unroll 1
  do {
    k += layout.warps * kSpan;
    warp.Advance(k);
  } while (k < op.k);
  warp.Publish(reinterpret_cast<float*>(own));
  __syncthreads();

  if (col >= cols) return;
#pragma unroll 1
  for (int row = threadIdx.x / kOutputLanes; row < tile.end_row - tile.row;
       row += layout.warps / 2) {
    const char* part = staged + sizeof(float) * (row * SumsStride(kSlabs) + col);
    const float addend = DecodeFloat(bias, op.epilogue.bias.dtype);
    float sum[] = {kIsNvfp4 ? 0 : addend};
#pragma unroll 4
    for (int i = 0; i < layout.warps; ++i, part += layout.warp_bytes) {
      sum[0] += *reinterpret_cast<const float*>(part);
    }
    if (kIsNvfp4) sum[0] = fmaf(sum[0], kNvfp4SumLift * factor, addend);
    Finish<DownColumn>(op.epilogue, 0, {tile.row + row, first_col + col, 1, 1}, sum);
  }
}

// DRAM would idle while one dense product ends and the next starts. A third more or less changes
// the time by under 1%. Groups only lose by a prefetch.
uint32_t EarlyBytes(const Problem& problem) {
  return problem.experts ? 0 : std::min(3'000'000 / problem.n, problem.k / 2) / 16 * 16;
}

template <int kTokens, int kRows>
void Add(Table& table) {
  const auto launch = [](const Operands& op, const Schedule& schedule, Stream stream) {
    const NarrowLayout layout({kTokens, kRows}, op, schedule);
    const Params params{op, layout, uint32_t(CeilDiv(op.n, layout.weight_rows)), EarlyBytes(op)};
    const LaunchShape shape{unsigned(schedule.blocks), 32 * layout.warps, layout.shared_bytes()};
    op.b_format.is_nvfp4()
        ? Launch<NarrowKernel<kTokens, kRows / 16, MxFormat::kNvfp4>>(shape, params, stream)
        : Launch<NarrowKernel<kTokens, kRows / 16, MxFormat::kE2M1>>(shape, params, stream);
  };
  table.push_back(NarrowVariant({kTokens, kRows}, launch));
}

}  // namespace

void AddNarrowVariants(Table& table) {
  Add<16, 32>(table);
#ifndef WARPKILN_FAST_BUILD
  Add<8, 32>(table);
  Add<8, 48>(table);
  Add<16, 48>(table);
#endif
}

}  // namespace warpkiln::matmul::mx
