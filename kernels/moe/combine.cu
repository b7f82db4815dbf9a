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
  RowAccess<T, kVectors> from, out, acc;
  bool has_acc, acc_is_like_out;
  Rows any_acc;
  Choices choices;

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

// The grid's x goes along a row, and its y through the tokens.
template <class T, bool kVectors>
__global__ void __launch_bounds__(kThreads, 4)
    Combine(const __grid_constant__ CombineParams<T, kVectors> p) {
  const uint32_t col = (blockIdx.x * kThreads + threadIdx.x) * kRun;
  TouchParameters(p);
  if (!p.is_known_early) AwaitPreviousKernel();
  if (col >= p.hidden) return;
  const uint32_t end = p.tokens[1];
  for (uint32_t token = p.tokens[0] + blockIdx.y; token < end; token += gridDim.y) {
    const Run<float> acc = p.has_acc ? p.Acc(token, col) : Run<float>{};
    Run<float> sum{};
    for (int first = 0; first < p.topk; first += kInFlight) {
      const int pair = token * p.topk + first;
      int rows[kInFlight];
      uint32_t weights[kInFlight];
      Run<T> runs[kInFlight];
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) rows[j] = first + j < p.topk ? p.rows[pair + j] : -1;
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) {
        weights[j] = rows[j] < 0 ? 0 : p.choices.FetchWeight(pair + j);
      }
      if (p.is_known_early) AwaitPreviousKernel();
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) {
        runs[j] = rows[j] < 0 ? Run<T>{} : p.from.Load(rows[j], col);
      }
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) {
        const float weight = p.choices.DecodeWeight(weights[j]);
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
          sum.values[i] = fmaf(weight, float(runs[j].values[i]), sum.values[i]);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kRun; ++i) sum.values[i] += acc.values[i];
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
  // Few enough blocks that a pass with no tokens is soon over.
  const int columns = CeilDiv(problem.hidden, kThreads * kRun);
  const Grid grid(columns, std::min(problem.tokens, CeilDiv(32 * layer.device.sm_count, columns)));
  NoteKernel("moe", "combine");
  Specialize(args.out.dtype, vectors, [&]<class T, class V>(T, V) {
    using Access = RowAccess<T, V::value>;
    const CombineParams<T, V::value> p{sorting.tokens,
                                       sorting.rows,
                                       sorting.is_known_early,
                                       problem.topk,
                                       problem.hidden,
                                       Access(from),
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
