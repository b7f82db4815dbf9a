// The weighted sum of each token's rows.
#include "kernels/common/log.h"
#include "kernels/device/grid.cuh"
#include "kernels/device/latency.cuh"
#include "kernels/moe/choices.cuh"
#include "kernels/moe/runs.cuh"
#include "kernels/moe/steps.h"
#include "kernels/runtime/launch.h"

namespace warpkiln::moe {

constexpr int kThreads = 128;
constexpr int kInFlight = 10;  // Rows that a thread loads at once.

template <class T, bool kVectors>
struct CombineParams {
  const int *tokens, *rows;
  bool is_known_early;
  int topk, hidden;
  Matrix from;  // Its runs are aligned.
  RowAccess<T, kVectors> out, acc;
  bool has_acc, acc_is_like_out;
  Rows any_acc;
  Choices choices;

  __device__ Packet Result(int row, int col) const {
    const T* first = static_cast<const T*>(from.data) + row * from.row_stride + col;
    if (kVectors || col + kRun <= hidden) return *reinterpret_cast<const Packet*>(first);
    Run<T> run{};
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (col + i < hidden) run.values[i] = first[i];
    }
    return BitCast<Packet>(run);
  }

  __device__ Run<float> Acc(int token, int col) const {
    if (acc_is_like_out) return Convert<float>(acc.Load(token, col));
    Run<float> run;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const int64_t at = any_acc.Offset(token, min(col + i, hidden - 1));
      run.values[i] = LoadFloat(any_acc.data(), any_acc.dtype(), at);
    }
    return run;
  }
};

// What a lane knows of one of a token's pairs.
struct Term {
  int row;
  uint32_t weight;
};

// The grid's x goes along a row, and its y through the tokens. A lane fetches one pair's term for
// its warp, a token ahead, so a token waits for memory only once.
template <class T, bool kVectors>
__global__ void __launch_bounds__(kThreads, kVectors ? 6 : 1)
    Combine(const __grid_constant__ CombineParams<T, kVectors> p) {
  const uint32_t col = (blockIdx.x * kThreads + threadIdx.x) * kRun;
  const int lane = threadIdx.x % 32;
  TouchParameters(p);
  if (!p.is_known_early) AwaitPreviousKernel();
  const uint32_t end = p.tokens[1];
  const auto fetch = [&](uint32_t token, int first) -> Term {
    if (token >= end || lane >= kInFlight || first + lane >= p.topk) return {-1, 0};
    const int pair = token * p.topk + first + lane;
    return {p.rows[pair], p.choices.FetchWeight(pair)};
  };
  uint32_t token = p.tokens[0] + blockIdx.y;
  Term next = fetch(token, 0);
  if (p.is_known_early) AwaitPreviousKernel();
#pragma unroll 1
  for (; token < end; token += gridDim.y) {
    Run<float> sum{};
    int first = 0;
#pragma unroll 1
    do {
      const Term own = next;
      Packet runs[kInFlight];  // Or each value would take a register.
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) {
        const int row = __shfl_sync(~0u, own.row, j);
        runs[j] = row < 0 || col >= p.hidden ? Packet{} : p.Result(row, col);
      }
      first += kInFlight;
      next = first < p.topk ? fetch(token, first) : fetch(token + gridDim.y, 0);
      const float own_weight = own.row < 0 ? 0 : p.choices.DecodeWeight(own.weight);
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) {
        AddWeighted<T>(__shfl_sync(~0u, own_weight, j), runs[j], sum);
      }
    } while (first < p.topk);
    if (p.has_acc) {
      const Run<float> acc = p.Acc(token, col);
#pragma unroll
      for (int i = 0; i < kRun; ++i) sum.values[i] += acc.values[i];
    }
    p.out.Store(token, col, Convert<T>(sum));
  }
}

void LaunchCombine(const Layer& layer, const Sorting& sorting, const TensorView& from,
                   Stream stream) {
  const MoeArgs& args = layer.args;
  const Problem& problem = layer.problem;
  const TensorView& acc = args.acc ? *args.acc : args.out;
  const bool vectors = HasVectorRuns(args.out);
  const bool alike = acc.dtype == args.out.dtype && (!vectors || HasVectorRuns(acc));
  // One wave of blocks.
  const int columns = CeilDiv(problem.hidden, kThreads * kRun);
  const Grid grid(columns,
                  std::min(problem.tokens, std::max(6 * layer.device.sm_count / columns, 1)));
  NoteKernel("moe", "combine");
  Specialize(args.out.dtype, vectors, [&]<class T, class V>(T, V) {
    using Access = RowAccess<T, V::value>;
    const CombineParams<T, V::value> p{sorting.tokens,
                                       sorting.rows,
                                       sorting.is_known_early,
                                       problem.topk,
                                       problem.hidden,
                                       Rows(from).matrix(),
                                       Access(args.out),
                                       Access(acc),
                                       args.acc.has_value(),
                                       alike,
                                       Rows(acc),
                                       Choices(args)};
    Launch<Combine<T, V::value>>({.grid = grid, .threads = kThreads, .bridges = true}, p, stream);
  });
}

}  // namespace warpkiln::moe
