#include <cmath>

#include "kernels/common/checks.h"
#include "kernels/common/fail.h"
#include "kernels/decode_attention/decode_attention.h"
#include "kernels/decode_attention/plan.h"

namespace warpkiln {
namespace {

void CheckSizes(const DecodeAttentionArgs& args) {
  const Dims& cache = args.k_cache.shape;
  const int64_t heads = args.q.shape[1], dim = args.q.shape[2];
  if (dim < 1 || dim > decode_attention::kMaxDim) {
    Fail<ValueError>("q has a dim of ", dim, ", expected 1 to ", decode_attention::kMaxDim);
  }
  if (cache[2] < 1 || heads % cache[2]) {
    Fail<ValueError>("k_cache has ", cache[2], " heads, expected a divisor of q's ", heads);
  }
  if (cache[1] < 1) Fail<ValueError>("k_cache has a page_size of 0, expected at least 1");
  if (args.cos_sin && (args.cos_sin->shape[1] % 2 || args.cos_sin->shape[1] > dim)) {
    Fail<ValueError>("cos_sin has a rotary_dim of ", args.cos_sin->shape[1],
                     ", expected an even number up to dim = ", dim);
  }
  CheckExtent("q", "heads in all (batch * heads)", args.q.shape[0] * heads);
  CheckExtent("k_cache", "pages", cache[0]);
  CheckExtent("k_cache", "tokens a page", cache[1]);
  CheckExtent("block_table", "pages a sequence", args.block_table.shape[1]);
}

void CheckOptions(const DecodeAttentionArgs& args) {
  if (args.k.has_value() != args.v.has_value()) {
    Fail<ValueError>(args.k ? "v" : "k", " is None, expected both k and v, or neither");
  }
  if (args.k_norm && !args.k) Fail<ValueError>("k is None, expected the key that k_norm is for");
  if (!(args.eps >= 0 && std::isfinite(args.eps))) {
    Fail<ValueError>("eps is ", args.eps, ", expected a finite number that is not negative");
  }
  if (args.scale && !std::isfinite(*args.scale)) {
    Fail<ValueError>("scale is ", *args.scale, ", expected a finite number");
  }
  if (args.window && *args.window < 1) {
    Fail<ValueError>("window is ", *args.window, ", expected at least 1, or None");
  }
}

}  // namespace

void Validate(const DecodeAttentionArgs& args) {
  const Arg q{"q", args.q}, k{"k", args.k}, v{"v", args.v}, out{"out", args.out};
  const Arg k_cache{"k_cache", args.k_cache}, v_cache{"v_cache", args.v_cache};
  const Arg table{"block_table", args.block_table}, lengths{"seq_lens", args.seq_lens};
  const Arg q_norm{"q_norm", args.q_norm}, k_norm{"k_norm", args.k_norm};
  const Arg cos_sin{"cos_sin", args.cos_sin}, sinks{"sinks", args.sinks};
  for (const Arg& arg : {q, q_norm, k_norm, cos_sin, sinks}) {
    CheckDType(arg, {DType::kBFloat16, DType::kFloat16, DType::kFloat32});
  }
  for (const Arg& arg : {k_cache, v_cache, k, v, out}) CheckDType(arg, {args.q.dtype});
  for (const Arg& arg : {table, lengths}) CheckDType(arg, {DType::kInt32, DType::kInt64});

  CheckRank(q, 3, 3, "(batch, heads, dim)");
  CheckRank(k_cache, 4, 4, "(pages, page_size, kv_heads, dim)");
  CheckRank(table, 2, 2, "(batch, max_pages)");
  CheckRank(cos_sin, 2, 2, "(positions, rotary_dim)");
  const int64_t batch = args.q.shape[0], dim = args.q.shape[2];
  CheckShape(k_cache, args.k_cache.shape.With(3, dim),
             "(pages, page_size, kv_heads, dim) with the dim of q");
  CheckShape(v_cache, args.k_cache.shape, "the shape of k_cache");
  CheckShape(table, {batch, args.block_table.shape[1]}, "(batch, max_pages)");
  CheckShape(lengths, {batch}, "(batch,)");
  CheckShape(out, args.q.shape, "the shape of q");
  for (const Arg& arg : {k, v}) {
    CheckShape(arg, {batch, args.k_cache.shape[2], dim}, "(batch, kv_heads, dim)");
  }
  for (const Arg& arg : {q_norm, k_norm}) CheckShape(arg, {dim}, "(dim,)");
  CheckShape(sinks, {args.q.shape[1]}, "(heads,)");
  CheckSizes(args);
  CheckOptions(args);

  CheckMemory({q, k_cache, v_cache, table, lengths, out, k, v, q_norm, k_norm, cos_sin, sinks});
  CheckWritable(out, {q, k_cache, v_cache, table, lengths, k, v, q_norm, k_norm, cos_sin, sinks});
  if (args.k) {
    CheckWritable(k_cache, {q, v_cache, table, lengths, k, v, q_norm, k_norm, cos_sin, sinks});
    CheckWritable(v_cache, {q, table, lengths, k, v, q_norm, k_norm, cos_sin, sinks});
  }
  if (!args.kernel.empty()) FindVariant(decode_attention::Variants(), args.kernel);
}

}  // namespace warpkiln
