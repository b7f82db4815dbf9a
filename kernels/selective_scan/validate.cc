#include "kernels/common/checks.h"
#include "kernels/selective_scan/plan.h"
#include "kernels/ssu/shape.h"

namespace warpkiln {

void Validate(const SelectiveScanArgs& args) {
  using namespace selective_scan;
  const Arg state{"state", args.state}, out{"out", args.out};
  const Arg source{"state_batch_indices", args.state_batch_indices};
  const Arg destination{"dst_state_batch_indices", args.dst_state_batch_indices};
  const Arg continues{"has_initial_state", args.has_initial_state};
  const Arg chunks{"chunk_state_indices", args.chunk_state_indices};
  CheckDType(state, {DType::kFloat32, DType::kBFloat16, DType::kFloat16});
  CheckDType(continues, {DType::kBool});
  CheckDType(chunks, {DType::kInt32, DType::kInt64});
  // The state update would take the first dimension for a batch, which is no prompt's meaning.
  if (!args.cu_seqlens) {
    CheckRank({"x", args.x}, 4, 4, "(batch, tokens, heads, dim) since cu_seqlens is None");
  }
  for (const Arg& arg : {source, destination}) CheckRank(arg, 1, 1, "(batch,)");
  const SelectiveStateUpdateArgs update = AsUpdate(args);
  Validate(update);

  const ssu::Shape shape(update);
  if (shape.dstate > kMaxDstate) {
    Fail<ValueError>("state has a dstate of ", shape.dstate, ", expected at most ", kMaxDstate);
  }
  if (!(args.dt_min <= args.dt_max)) {
    Fail<ValueError>("dt_limit is (", args.dt_min, ", ", args.dt_max,
                     "), expected a minimum and then a maximum");
  }
  CheckShape(continues, {shape.sequences}, "(batch,)");
  if (chunks.tensor) {
    CheckRank(chunks, 2, 2, "(batch, chunks)");
    CheckShape(chunks, {shape.sequences, chunks.tensor->shape[1]}, "(batch, chunks)");
    CheckExtent(chunks.name, "columns", chunks.tensor->shape[1]);
    if (!args.chunk_size) {
      Fail<ValueError>("chunk_size is None, expected a number because ", chunks.name, " is given");
    }
  }
  if (const auto size = args.chunk_size) {
    if (*size <= 0 || *size % kChunkTokens || *size > kMaxExtent) {
      Fail<ValueError>("chunk_size is ", *size, ", expected a positive multiple of ", kChunkTokens,
                       " below 2^31");
    }
  }
  CheckMemory({state, continues, chunks});
  for (const Arg& arg : {out, state}) CheckWritable(arg, {continues, chunks});
  if (!args.kernel.empty()) FindVariant(Variants(), args.kernel);
}

}  // namespace warpkiln
