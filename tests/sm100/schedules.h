// Runs a row of a variant table on the model, under each of its schedules.
#pragma once

#include <optional>

#include "tests/sm100/problems.h"

warpkiln::matmul::Operands OperandsOf(const Shape& shape, warpkiln::matmul::Format a,
                                      warpkiln::matmul::Format b);

// A case for each schedule. `op` lacks its row tiles and its epilogue. `also` checks further things
// after each launch.
void ForEachSchedule(const std::string& name, const warpkiln::matmul::Variant& variant,
                     warpkiln::matmul::Operands op, const Shape& shape, Output& output,
                     const std::function<void(const warpkiln::matmul::Schedule&)>& also = {});

// kNegative is like kContiguous, but one of NVFP4's scales in each operand has a sign.
enum class Scales { kContiguous, kTransposed, kAbsent, kNegative };

// With no `a_format`, a is the sum of `planes` bfloat16 matrices.
void TestMx(const warpkiln::matmul::Variant& variant, const Shape& shape,
            std::optional<warpkiln::MxFormat> a_format, warpkiln::MxFormat format,
            Scales scales = Scales::kContiguous, int planes = 1);
