// The planners' own cost models, under constants that the caller chooses.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <bit>

#include "kernels/fp8_gemm/variants.h"
#include "kernels/gemm/variants.h"
#include "kernels/matmul/plan.h"
#include "kernels/matmul/sm90/fitted.h"
#include "kernels/mx_gemm/variants.h"

namespace warpkiln::matmul {
namespace {

// The card that the timings are from.
constexpr DeviceFacts kH100{90, 132, 227 << 10, 228 << 10, 50 << 20, 3352};

class Schedules {
 public:
  // Returns those of `labels` that the planner still offers for this shape, in the order kept.
  std::vector<std::string> Add(const std::string& op, int m, int n, int k, int experts,
                               bool from_bf16, bool b_is_kn, const std::set<std::string>& labels) {
    constexpr Format kBFloat16{DType::kBFloat16};
    const bool is_fp8 = op == "fp8_gemm", is_mx = op == "mx_gemm";
    const Problem problem{.m = m,
                          .n = n,
                          .k = k,
                          .experts = experts,
                          .max_group_rows = m,
                          .a_format = is_fp8 && !from_bf16 ? kFp8 : kBFloat16,
                          .b_format = is_fp8  ? kFp8
                                      : is_mx ? FormatOf(MxFormat::kE2M1)
                                              : kBFloat16,
                          .b_is_kn = b_is_kn};
    const Table& table = is_fp8 ? fp8::Variants() : is_mx ? mx::Variants() : halves::Variants();
    std::vector<std::string> found;
    for (const Plan& plan : warpkiln::AllPlans<Variant>(table, problem, kH100)) {
      if (!plan.variant->model || !labels.contains(plan.Label())) continue;
      const double own_us = plan.variant->model(problem, kH100, plan.schedule, Fitted{});
      rows_.push_back({problem, plan, plan.schedule.cost_us - own_us});
      found.push_back(plan.Label());
    }
    return found;
  }

  // `constants` are those of Fitted, in its order.
  std::vector<double> Costs(
      const std::array<double, sizeof(Fitted) / sizeof(double)>& constants) const {
    const auto fitted = std::bit_cast<Fitted>(constants);
    std::vector<double> costs;
    for (const auto& [problem, plan, passes_us] : rows_) {
      costs.push_back(plan.variant->model(problem, kH100, plan.schedule, fitted) + passes_us);
    }
    return costs;
  }

 private:
  struct Row {
    Problem problem;
    Plan plan;
    double passes_us;
  };
  std::vector<Row> rows_;
};

}  // namespace

PYBIND11_MODULE(_models, module) {
  pybind11::class_<Schedules>(module, "Schedules")
      .def(pybind11::init())
      .def("add", &Schedules::Add)
      .def("costs", &Schedules::Costs);
}

}  // namespace warpkiln::matmul
