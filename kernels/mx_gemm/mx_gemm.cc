#include "kernels/matmul/plan.h"
#include "kernels/mx_gemm/amd/small.h"
#include "kernels/mx_gemm/call.h"
#include "kernels/mx_gemm/variants.h"

namespace warpkiln {
namespace matmul::mx {
namespace {

Format CheckCodes(Arg codes, Arg scale, std::optional<MxFormat> given, const char* format_name) {
  const MxFormat format = ResolveFormat(codes, given, format_name);
  CheckMxBlocks(codes, scale, format);
  return FormatOf(format);
}

Format CheckActivations(const MxGemmArgs& args) {
  const Arg a{"a", args.a};
  CheckDType(a, {DType::kBFloat16, DType::kFloat16, DType::kE4M3, DType::kE5M2, DType::kE2M1x2,
                 DType::kUInt8});
  if (args.a_format == MxFormat::kNvfp4 && args.b_format != MxFormat::kNvfp4) {
    Fail<ValueError>(
        "a_format is 'nvfp4', expected 'e2m1', 'e4m3' or 'e5m2' because b is not nvfp4");
  }
  if (SizeOf(args.a.dtype) == 1) {
    return CheckCodes(a, {"a_scale", args.a_scale}, args.a_format, "a_format");
  }
  if (args.a_scale || args.a_format) {
    Fail<ValueError>(args.a_scale ? "a_scale" : "a_format",
                     " is given, expected None because a is ", args.a.dtype,
                     " and is used as it is");
  }
  CheckRank(a, 1, Dims::kMaxRank, "(..., K)");
  return {args.a.dtype};
}

const char* HalfBlock(const Problem& problem, const DeviceFacts&) {
  return problem.k % kMxBlockSize ? "K must be a multiple of 32" : nullptr;
}

}  // namespace

Call Checked(const MxGemmArgs& args) {
  const Arg b{"b", args.b};
  Call call = CallOf("mx_gemm", Variants(), args);
  call.a_scale = args.a_scale, call.b_scale = args.b_scale;
  call.groups = {args.offsets, args.counts};
  call.a_format = CheckActivations(args);
  if (call.groups) {
    CheckRank(b, 3, 3, "(E, N, K) with offsets or counts");
    CheckGroups(call.groups, args.a, args.b.shape[0]);
  } else {
    CheckRank(b, 2, 2, "(N, K), or else offsets or counts");
  }
  call.b_format = CheckCodes(b, {"b_scale", args.b_scale}, args.b_format, "b_format");
  call.b_global_scale = CheckGlobalScale(b, {"b_global_scale", args.b_global_scale}, args.b_format);
  const int64_t k = args.a.shape[-1] * call.a_format.values_per_element();
  if (const int64_t b_k = args.b.shape[-1] * call.b_format.values_per_element(); b_k != k) {
    Fail<ValueError>("b has shape ", args.b.shape, ", which is K = ", b_k,
                     ", expected the K of a = ", k);
  }
  Validate(call);
  return call;
}

const Table& Variants() {
  static const Table table = [] {
    Table rows;
#ifdef WARPKILN_MX_GEMM_SM90
    AddNarrowVariants(rows);
    AddHopperVariants(rows);
#endif
#ifdef WARPKILN_MX_GEMM_SM100
    AddTmemVariants(rows);
#endif
    const size_t first_without_nvfp4 = rows.size();
#ifdef WARPKILN_MX_GEMM_AMD_SCALED
    rows.push_back(AmdScaledVariant());
    rows.push_back(AmdScaledSmallVariant());
#endif
#ifdef WARPKILN_MX_GEMM_AMD_DECODING
    rows.push_back(AmdDecodingVariant());
    rows.push_back(AmdDecodingSmallVariant());
#endif
    for (size_t i = first_without_nvfp4; i < rows.size(); ++i) rows[i] = Refusing(NoNvfp4, rows[i]);
#ifdef WARPKILN_MX_GEMM_SM120
    AddSm120Variants(rows);
#endif
#ifdef WARPKILN_MX_GEMM_SM80
    AddSm80Variants(rows);
#endif
    for (Variant& row : rows) row = Refusing(HalfBlock, row);
    rows.push_back(SimtVariant());
    return WithPasses(rows);
  }();
  return table;
}

}  // namespace matmul::mx

using matmul::mx::Checked;

void MxGemm(const MxGemmArgs& args, Stream stream) { Run(Checked(args), stream); }

size_t MxGemmWorkspaceBytes(const MxGemmArgs& args) { return WorkspaceBytes(Checked(args)); }

void Validate(const MxGemmArgs& args) { Checked(args); }

void ValidateMxWeights(const TensorView& b, const std::optional<TensorView>& b_scale,
                       std::optional<MxFormat> b_format) {
  CheckRank({"b", b}, 2, 3, "(N, K) or (E, N, K)");
  matmul::mx::CheckCodes({"b", b}, {"b_scale", b_scale}, b_format, "b_format");
  CheckMemory({{"b", b}, {"b_scale", b_scale}});
}

std::vector<std::string> MxGemmKernels() {
  return VariantNames<matmul::Variant>(matmul::mx::Variants());
}

}  // namespace warpkiln
