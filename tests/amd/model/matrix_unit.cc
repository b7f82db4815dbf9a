#include "tests/amd/model/matrix_unit.h"

#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "tests/amd/model/machine.h"

namespace model {
namespace {

using Layout = std::vector<std::array<int, 2>>;

struct Tables {
  std::map<std::string, Layout> layouts;
  std::map<int, std::vector<float>> formats;
};

std::map<std::string, Tables> instructions;

struct Matrix {
  double values[16][128];
  int depth;
};

const Multiply& Of(void* lane) { return *static_cast<Multiply*>(lane); }

// Calls visit(lane's arguments, index of the value, row, column).
template <class Visit>
void ForEachValue(std::span<const Layout::value_type> layout, std::span<void* const> lanes,
                  Visit visit) {
  const size_t each = layout.size() / lanes.size();
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    for (size_t i = 0; i < each; ++i) {
      const auto [row, col] = layout[lane * each + i];
      visit(Of(lanes[lane]), i, row, col);
    }
  }
}

void Gather(const Tables& tables, std::span<void* const> lanes, bool is_a, Matrix& matrix) {
  const Multiply& first = Of(lanes[0]);
  const Encoding encoding = first.encoding;
  std::span<const float> codes;
  if (encoding == Encoding::kE4M3Fnuz) codes = tables.formats.at(-1);
  const int format = is_a ? first.a_format : first.b_format;
  if (encoding == Encoding::kMx || encoding == Encoding::kFp8) codes = tables.formats.at(format);
  const bool packed = codes.size() == 16;
  const std::string side = is_a ? "a" : "b";

  const Layout& layout = tables.layouts.at(packed ? side + "4" : side);
  matrix.depth = layout.size() / 16 * (packed ? 2 : 1);
  ForEachValue(layout, lanes, [&](const Multiply& lane, int i, int row, int col) {
    const auto* const bytes = static_cast<const uint8_t*>(is_a ? lane.a : lane.b);
    double* const values = matrix.values[row];
    if (packed) {
      values[2 * col] = codes[bytes[i] % 16];
      values[2 * col + 1] = codes[bytes[i] / 16];
    } else if (!codes.empty()) {
      values[col] = codes[bytes[i]];
    } else if (encoding == Encoding::kBytes) {
      values[col] = format ? int8_t(bytes[i]) : bytes[i];
    } else if (encoding == Encoding::kFloat32) {
      values[col] = reinterpret_cast<const float*>(bytes)[i];
    } else {
      const uint16_t bits = bytes[2 * i] | bytes[2 * i + 1] << 8;
      values[col] = encoding == Encoding::kFloat16 ? float(std::bit_cast<_Float16>(bits))
                                                   : std::bit_cast<float>(uint32_t{bits} << 16);
    }
  });
  if (encoding != Encoding::kMx) return;

  // For one instruction on a wave of 32, Triton's table has the same places in both halves.
  std::span<const Layout::value_type> places = tables.layouts.at(side + "_scales");
  if (lanes.size() == 32) {
    const int half = is_a ? first.a_half : first.b_half;
    lanes = lanes.subspan(16 * half, 16), places = places.subspan(64 * half, 64);
  }
  int scales[16][4];
  ForEachValue(places, lanes, [&](const Multiply& lane, int i, int row, int block) {
    scales[row][block] = (is_a ? lane.a_scales : lane.b_scales) >> 8 * i & 255;
  });
  for (int i = 0; i < 64; ++i) {
    const int code = scales[i / 4][i % 4];
    const double scale = code == 255 ? NAN : std::ldexp(1.0, code - 127);
    for (int k = 0; k < 32; ++k) matrix.values[i / 4][i % 4 * 32 + k] *= scale;
  }
}

}  // namespace

// An instruction's products are summed in float64, and rounded once.
void MultiplyAll(std::span<void* const> lanes) {
  const Tables& tables = instructions.at(Of(lanes[0]).name);
  Matrix a, b;
  Gather(tables, lanes, true, a);
  Gather(tables, lanes, false, b);
  ForEachValue(tables.layouts.at("sum"), lanes, [&](const Multiply& lane, int i, int m, int n) {
    const bool is_integer = lane.encoding == Encoding::kBytes;
    double sums[4] = {is_integer ? 0 : static_cast<float*>(lane.sum)[i]};
    for (int k = 0; k < a.depth; k += 4) {
#pragma GCC unroll 4
      for (int j = 0; j < 4; ++j) sums[j] += a.values[m][k + j] * b.values[n][k + j];
    }
    const double sum = sums[0] + sums[1] + sums[2] + sums[3];
    if (is_integer) {
      static_cast<uint32_t*>(lane.sum)[i] += int32_t(sum);
    } else {
      static_cast<float*>(lane.sum)[i] = sum;
    }
  });
}

}  // namespace model

void ModelSetLayout(const char* instruction, const char* part, const int* places, int count) {
  model::Layout& layout = model::instructions[instruction].layouts[part] = {};
  for (int i = 0; i < count; ++i) layout.push_back({places[2 * i], places[2 * i + 1]});
}

void ModelSetFormat(const char* instruction, int number, const float* values, int count) {
  model::instructions[instruction].formats[number].assign(values, values + count);
}
