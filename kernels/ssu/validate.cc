#include "kernels/common/checks.h"
#include "kernels/ssu/plan.h"
#include "kernels/ssu/shape.h"

namespace warpkiln {
namespace {

using ssu::Shape;

// The arguments with their names.
struct Named {
  explicit Named(const SelectiveStateUpdateArgs& args) : args(args) {}

  const SelectiveStateUpdateArgs& args;
  Arg state{"state", args.state}, x{"x", args.x}, dt{"dt", args.dt}, a{"A", args.A};
  Arg b{"B", args.B}, c{"C", args.C}, d{"D", args.D}, z{"z", args.z}, out{"out", args.out};
  Arg dt_bias{"dt_bias", args.dt_bias}, scale{"state_scale", args.state_scale};
  Arg source{"state_batch_indices", args.state_batch_indices};
  Arg destination{"dst_state_batch_indices", args.dst_state_batch_indices};
  Arg seed{"rand_seed", args.rand_seed}, cu_seqlens{"cu_seqlens", args.cu_seqlens};
  Arg accepted{"num_accepted_tokens", args.num_accepted_tokens};
  Arg history{"intermediate_states_buffer", args.intermediate_states_buffer};
  Arg history_scale{"intermediate_state_scales", args.intermediate_state_scales};
  Arg history_index{"intermediate_state_indices", args.intermediate_state_indices};
  Arg parents{"retrieve_parent_token", args.retrieve_parent_token};
};

void CheckDTypes(const Named& n) {
  CheckDType(n.state, {DType::kFloat32, DType::kBFloat16, DType::kFloat16, DType::kInt16});
  for (const Arg& arg : {n.x, n.dt, n.a, n.b, n.c, n.d, n.z, n.dt_bias, n.out}) {
    CheckDType(arg, {DType::kBFloat16, DType::kFloat16, DType::kFloat32});
  }
  for (const Arg& arg :
       {n.source, n.destination, n.cu_seqlens, n.accepted, n.history_index, n.parents}) {
    CheckDType(arg, {DType::kInt32, DType::kInt64});
  }
  CheckDType(n.scale, {DType::kFloat32});
  CheckDType(n.history_scale, {DType::kFloat32});
  CheckDType(n.history, {n.args.state.dtype});
  CheckDType(n.seed, {DType::kInt64});
}

void CheckNeeds(Arg arg, Arg needed) {
  if (arg.tensor && !needed.tensor) {
    Fail<ValueError>(needed.name, " is None, expected a tensor because ", arg.name, " is given");
  }
}

void CheckCombination(const Named& n) {
  const DType dtype = n.args.state.dtype;
  const auto refuse = [dtype](Arg arg) {
    if (!arg.tensor) return;
    Fail<ValueError>(arg.name, " is given, expected None because state is ", dtype);
  };
  if (dtype == DType::kInt16) {
    if (!n.scale.tensor)
      Fail<ValueError>("state_scale is None, expected the scales of an int16 state");
    CheckNeeds(n.history, n.history_scale);
  } else {
    refuse(n.scale);
    refuse(n.history_scale);
  }
  if (dtype == DType::kInt16 || dtype == DType::kFloat32) refuse(n.seed);
  CheckNeeds(n.accepted, n.source);
  for (const Arg& arg : {n.history_scale, n.history_index, n.parents}) CheckNeeds(arg, n.history);
}

// `expected` may lose its dimension `axis` if that has size 1.
void CheckShapeOrSqueezed(Arg arg, const Dims& expected, int axis, const char* layout) {
  if (arg.tensor && expected[axis] == 1 && arg.tensor->rank() == expected.rank() - 1) {
    bool same = true;
    for (int i = 0; i < arg.tensor->rank(); ++i) {
      same &= arg.tensor->shape[i] == expected[i + (i >= axis)];
    }
    if (same) return;
  }
  CheckShape(arg, expected, layout);
}

void CheckInputShapes(const Named& n, const Shape& s) {
  const TensorView& x = n.args.x;
  if (x.rank() == 4) {
    CheckShape(n.x, {s.sequences, s.tokens, s.heads, s.dim}, "(batch, tokens, heads, dim)");
    CheckShape(n.b, {s.sequences, s.tokens, s.groups, s.dstate}, "(batch, tokens, groups, dstate)");
  } else {
    CheckShapeOrSqueezed(n.x, {x.shape[0], s.heads, s.dim}, 1, "(batch, heads, dim)");
    CheckShapeOrSqueezed(n.b, {x.shape[0], s.groups, s.dstate}, 1, "(batch, groups, dstate)");
  }
  if (s.groups == 0 ? s.heads != 0 : s.heads % s.groups != 0) {
    Fail<ValueError>("B has ", s.groups, " groups, expected a divisor of the ", s.heads, " heads");
  }
  CheckShape(n.c, n.args.B.shape, "the shape of B");
  for (const Arg& arg : {n.dt, n.z, n.out}) CheckShape(arg, x.shape, "the shape of x");
  CheckShapeOrSqueezed(n.a, {s.heads, s.dim, s.dstate}, 0, "(heads, dim, dstate)");
  for (const Arg& arg : {n.d, n.dt_bias}) {
    CheckShapeOrSqueezed(arg, {s.heads, s.dim}, 0, "(heads, dim)");
  }
}

void CheckTable(Arg arg, int min_rank, int64_t sequences, int64_t min_columns) {
  if (!arg.tensor) return;
  const Dims& shape = arg.tensor->shape;
  if (shape.rank() < min_rank || shape.rank() > 2 || shape[0] != sequences ||
      (shape.rank() == 2 && shape[1] < min_columns)) {
    Fail<ValueError>(arg.name, " has shape ", shape, ", expected ",
                     min_rank == 1 ? Concat("(", sequences, ",) or ") : "", "(", sequences, ", ",
                     min_columns, " or more)");
  }
  CheckExtent(arg.name, "columns", shape[-1]);
}

// A scale for each row of `values`, with or without a last dimension of 1.
void CheckScaleShape(Arg scale, Arg values) {
  if (!scale.tensor) return;
  const Dims& shape = values.tensor->shape;
  CheckShapeOrSqueezed(scale, shape.With(-1, 1), shape.rank() - 1, "one scale for each row");
}

void CheckCacheShapes(const Named& n, const Shape& s) {
  const SelectiveStateUpdateArgs& args = n.args;
  if (!n.source.tensor && s.slots < s.sequences) {
    Fail<ValueError>("state has ", s.slots, " slots, expected at least the batch of ", s.sequences,
                     " since state_batch_indices is None");
  }
  // With cu_seqlens the lengths are on the GPU, where kernels bound them.
  const int64_t length = args.cu_seqlens ? 1 : std::max<int64_t>(s.tokens, 1);
  CheckTable(n.source, n.accepted.tensor ? 2 : 1, s.sequences, 1);
  CheckTable(n.destination, 1, s.sequences, length);
  CheckTable(n.parents, 2, s.sequences, length);
  for (const Arg& arg : {n.accepted, n.history_index}) CheckShape(arg, {s.sequences}, "(batch,)");
  if (args.rand_seed && args.rand_seed->numel() != 1) {
    Fail<ValueError>("rand_seed has shape ", args.rand_seed->shape, ", expected one element");
  }
  CheckScaleShape(n.scale, n.state);

  if (!n.history.tensor) return;
  const char* layout = "(entries, steps, heads, dim, dstate)";
  CheckRank(n.history, 4, 5, layout);
  const int64_t entries = n.history.tensor->shape[0], steps = n.history.tensor->shape[1];
  CheckShapeOrSqueezed(n.history, {entries, steps, s.heads, s.dim, s.dstate}, 2, layout);
  CheckExtent(n.history.name, "entries", entries);
  CheckExtent(n.history.name, "steps", steps);
  const int64_t needed = n.parents.tensor && args.cu_seqlens ? n.parents.tensor->shape[1] : length;
  if (steps < needed) {
    Fail<ValueError>(n.history.name, " has ", steps, " steps, expected at least ", needed);
  }
  CheckScaleShape(n.history_scale, n.history);
}

void CheckSizes(const Shape& s) {
  if (s.dstate > ssu::kMaxDstate) {
    Fail<ValueError>("state has a dstate of ", s.dstate, ", expected at most ", ssu::kMaxDstate);
  }
  CheckExtent("state", "slots", s.slots);
  CheckExtent("state", "heads", s.heads);
  CheckExtent("state", "channels", s.dim);
  CheckExtent("state", "rows in a slot (heads * dim)", s.heads * s.dim);
  CheckExtent("x", "sequences", s.sequences);
  CheckExtent("x", "tokens", s.tokens);
  CheckExtent("x", "rows (batch * heads * dim)", s.sequences * s.heads * s.dim);
}

}  // namespace

void Validate(const SelectiveStateUpdateArgs& args) {
  const Named n(args);
  CheckDTypes(n);
  CheckCombination(n);
  CheckRank(n.state, 3, 4, "(slots, heads, dim, dstate) or (slots, dim, dstate)");
  if (args.cu_seqlens) {
    CheckRank(n.x, 2, 3, "(tokens, heads, dim) or (tokens, dim) since cu_seqlens is given");
    if (args.cu_seqlens->rank() != 1 || args.cu_seqlens->shape[0] < 1) {
      Fail<ValueError>("cu_seqlens has shape ", args.cu_seqlens->shape, ", expected (batch + 1,)");
    }
  }
  CheckRank(n.x, 2, 4, "(batch, dim), (batch, heads, dim) or (batch, tokens, heads, dim)");
  CheckRank(n.b, 2, 4,
            "(batch, dstate), (batch, groups, dstate) or (batch, tokens, groups, dstate)");
  const Shape shape(args);
  CheckSizes(shape);
  CheckInputShapes(n, shape);
  CheckCacheShapes(n, shape);

  CheckMemory({n.state,
               n.x,
               n.dt,
               n.a,
               n.b,
               n.c,
               n.d,
               n.z,
               n.dt_bias,
               n.out,
               n.source,
               n.destination,
               n.scale,
               n.seed,
               n.cu_seqlens,
               n.accepted,
               n.history,
               n.history_scale,
               n.history_index,
               n.parents});
  const Arg written[] = {n.out, n.state, n.scale, n.history, n.history_scale};
  for (const Arg& arg : written) {
    CheckWritable(arg, {n.x, n.dt, n.a, n.b, n.c, n.d, n.z, n.dt_bias, n.source, n.destination,
                        n.seed, n.cu_seqlens, n.accepted, n.history_index, n.parents});
    for (const Arg* other = &arg + 1; other != std::end(written); ++other) {
      if (other->tensor) CheckWritable(arg, {*other});
    }
  }
  if (!args.kernel.empty()) FindVariant(ssu::Variants(), args.kernel);
}

}  // namespace warpkiln
