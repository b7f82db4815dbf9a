#include "kernels/moe/sorted.h"

#include "kernels/fp8_gemm/call.h"
#include "kernels/mx_gemm/call.h"

namespace warpkiln::moe {
namespace {

// One of the layer's grouped products, in either format. A row's bits must not depend on its place,
// which they would where an FP8 tile splits K.
struct Product {
  const Layer& layer;
  Activations a;
  const TensorView& b;
  const std::optional<TensorView>&b_scale, &global_scale, &bias;
  Activation activation;
  TensorView offsets, out;
  Workspace workspace = {};

  template <class Body>
  auto WithCall(Body body) const {
    const auto with = [&](auto args, auto checked) {
      args.a = a.values, args.a_scale = a.scale, args.b = b, args.b_scale = b_scale;
      args.bias = bias, args.activation = activation, args.offsets = offsets, args.out = out;
      args.batch_invariant = layer.args.batch_invariant || !layer.args.mx_format;
      args.workspace = workspace;
      matmul::Call call = checked(args);
      call.groups.are_listed = true;
      call.likely_group_rows = layer.problem.tokens;  // A router never repeats an expert.
      call.gate = {layer.args.swiglu_alpha, layer.args.swiglu_limit};
      return body(call);
    };
    if (const auto format = layer.args.mx_format) {
      return with(MxGemmArgs{.b_format = format, .b_global_scale = global_scale},
                  matmul::mx::Checked);
    }
    return with(Fp8GroupedGemmArgs{}, [](const auto& args) { return matmul::fp8::Checked(args); });
  }

  RowTileLists TakeWorkspace(Arena& arena) {
    return WithCall([&](const matmul::Call& call) {
      const size_t bytes = matmul::WorkspaceBytes(call);
      workspace = {arena.Take(bytes), bytes};
      return matmul::ListsOf(call, workspace.data);
    });
  }

  void Run(Stream stream) const {
    WithCall([&](const matmul::Call& call) { matmul::Run(call, stream); });
  }
};

Sorting PlanSorting(const Layer& layer, Arena& arena) {
  // A block counts twice this many pairs in about the time that a further launch takes.
  constexpr int kSectionPairs = 2048;
  // An empty pass takes some 8 us, which is little only beside a layer with this many pairs.
  constexpr int kPassPairs = 16384;
  const Problem& problem = layer.problem;
  const int pairs = problem.pairs(), topk = std::max(problem.topk, 1);
  Sorting sorting;
  sorting.block_tokens = std::clamp(CeilDiv(problem.tokens, 4 * layer.device.sm_count), 1,
                                    std::max(kSortThreads / topk, 1));
  const int sections =
      pairs <= 2 * kSectionPairs ? 1 : std::min(pairs / kSectionPairs, kMaxSections);
  sorting.section_tokens = RoundUp(CeilDiv(problem.tokens, sections), sorting.block_tokens);
  sorting.sections = CeilDiv(problem.tokens, sorting.section_tokens);
  // A pass has rows for twice this rank's fair share.
  sorting.passes = std::max(std::min({problem.all_experts / problem.experts / 2, pairs / kPassPairs,
                                      sorting.sections / 4}),
                            1);
  sorting.pass_rows = CeilDiv(pairs, sorting.passes);
  sorting.capacity =
      std::min(int64_t{pairs}, sorting.pass_rows + int64_t{sorting.section_tokens} * topk);
  sorting.counts = TakeInts(arena, sorting.sections * (problem.experts + 1));
  sorting.offsets = TakeInts(arena, problem.experts);
  sorting.rows = TakeInts(arena, pairs);
  sorting.tokens = TakeInts(arena, 2);
  return sorting;
}

}  // namespace

void RunSorted(const Layer& layer, GatheringUp gathering, Arena& arena,
               std::optional<Stream> stream) {
  const MoeArgs& args = layer.args;
  const Problem& problem = layer.problem;
  const Sorting sorting = PlanSorting(layer, arena);
  const int rows = sorting.capacity;
  const auto offsets =
      TensorView::Contiguous(sorting.offsets, DType::kInt32, {problem.experts}, args.x.device);
  const auto quantised = [&](Arena& from, int64_t cols) -> Activations {
    return {layer.TakeRows(from, rows, cols, DType::kE4M3),
            layer.TakeRows(from, rows, CeilDiv(cols, kFp8BlockSize), DType::kFloat32)};
  };
  const Activations inner =
      gathering ? quantised(arena, problem.inner)
                : Activations{layer.TakeRows(arena, rows, problem.inner, problem.inner_dtype())};

  // What only the up product reads shares its memory with what only the down product writes.
  Arena early = arena;
  Product down{layer,
               inner,
               args.w_down,
               args.w_down_scale,
               args.w_down_global_scale,
               args.down_bias,
               Activation::kNone,
               offsets,
               layer.TakeRows(arena, rows, problem.hidden, args.x.dtype)};
  Product up{layer,
             {},
             args.w_up,
             args.w_up_scale,
             args.w_up_global_scale,
             args.up_bias,
             problem.activation,
             offsets,
             inner.values};
  RowTileLists up_lists;
  if (gathering) {
    const int blocks = CeilDiv(problem.hidden, kFp8BlockSize);
    up.a = {layer.TakeRows(early, problem.tokens, blocks * kFp8BlockSize, DType::kE4M3),
            layer.TakeRows(early, rows, blocks, DType::kFloat32), TakeInts(early, rows)};
    const int tiles = MaxRowTiles(rows, problem.experts, rows, kGatheringTileRows);
    up_lists.tiles[0] = {rows, kGatheringTileRows,
                         static_cast<RowTile*>(early.Take(RowTileListBytes(tiles)))};
  } else {
    up.a = args.mx_format ? Activations{layer.TakeRows(early, rows, problem.hidden, args.x.dtype)}
                          : quantised(early, problem.hidden);
    up_lists = up.TakeWorkspace(early);
  }
  if (early.used() > arena.used()) arena = early;
  const RowTileLists down_lists = down.TakeWorkspace(arena);
  if (!stream) return;

  if (sorting.sections > 1) LaunchCount(layer, sorting, *stream);
  for (int pass = 0; pass < sorting.passes; ++pass) {
    LaunchPlace(layer, sorting, pass, up.a, up_lists, down_lists, *stream);
    gathering ? gathering(layer, up_lists.tiles[0], up.a, inner, *stream) : up.Run(*stream);
    down.Run(*stream);
    LaunchCombine(layer, sorting, down.out, *stream);
  }
}

}  // namespace warpkiln::moe
