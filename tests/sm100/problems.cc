#include "tests/sm100/problems.h"

#include <cstring>
#include <random>

#include "kernels/common/fail.h"
#include "tests/sm100/model/formats.h"

using namespace warpkiln;

namespace {

constexpr int kGuardBytes = 4096;
// The model rounds each product's sum to nearest, so this is tighter than a chip's bound.
constexpr double kShare = 0x1p-20;
std::mt19937 generator;

template <class T>
T Read(const uint8_t* from) {
  T value;
  memcpy(static_cast<void*>(&value), from, sizeof(T));
  return value;
}

template <class T>
void Write(uint8_t* to, T value) {
  memcpy(to, &value, sizeof(T));
}

}  // namespace

int Shape::ExpertOf(int row) const {
  if (offsets.empty()) return row / m;
  const int expert = std::ranges::upper_bound(offsets, row) - offsets.begin();
  return expert < experts() ? expert : -1;
}

RowTiles Shape::Tiles(int height, std::vector<RowTile>& list) const {
  if (offsets.empty()) return {m, height};
  list = {{}};
  for (int expert = 0; expert < experts(); ++expert) {
    for (int row = expert ? offsets[expert - 1] : 0; row < offsets[expert]; row += height) {
      list.push_back({expert, row, std::min(row + height, offsets[expert])});
    }
  }
  list[0].row = list.size() - 1;
  return {m, height, list.data()};
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  return out << shape.m << "x" << shape.n << "x" << shape.k << (shape.experts() ? " grouped" : "")
             << (shape.batch > 1 ? " batched" : "");
}

Storage::Storage(DType dtype, int layers, int rows, int cols, int pitch, bool transposed) {
  const int layer_stride = pitch * ((transposed ? cols : rows) + 1);
  bytes_.assign(layers * layer_stride * SizeOf(dtype) + 2 * kGuardBytes, 0xff);
  const uintptr_t start = (reinterpret_cast<uintptr_t>(bytes_.data()) + kGuardBytes) / 64 * 64;
  stack = {{reinterpret_cast<void*>(start), transposed ? 1 : pitch, transposed ? pitch : 1, dtype},
           layers,
           layer_stride};
}

uint8_t* Storage::At(int layer, int row, int col) const {
  const Matrix matrix = stack[layer];
  return static_cast<uint8_t*>(matrix.data) + matrix.Offset(row, col) * SizeOf(matrix.dtype);
}

Codes::Codes(MxFormat format, int layers, int rows, int k)
    : Storage(DType::kUInt8, layers, rows, k, RoundUp(k + 1, 32), false), format_(format) {
  const int packing = ValuesPerByte(format);
  for (int i = 0; i < layers * rows; ++i) {
    for (int col = 0; col < k / packing; ++col) {
      // No value is so large that it would hide the others from the bound.
      do {
        *At(i / rows, i % rows, col) = generator();
      } while (!(std::abs((*this)(i / rows, i % rows, col * packing)) <= 16));
    }
  }
}

double Codes::operator()(int layer, int row, int k) const {
  if (ValuesPerByte(format_) == 2) return model::E2M1(*At(layer, row, k / 2), k);
  return (format_ == MxFormat::kE4M3 ? model::E4M3 : model::E5M2)(*At(layer, row, k));
}

Floats::Floats(DType dtype, int layers, int rows, int cols, bool transposed)
    : Storage(dtype, layers, rows, cols, (transposed ? rows : cols) + 8, transposed) {
  Fill(rows, cols, false);
}

Floats::Floats(Aligned, DType dtype, int layers, int rows, int cols)
    : Storage(dtype, layers, rows, cols, RoundUp(cols + 1, 8), false) {
  Fill(rows, cols, true);
}

void Floats::Fill(int rows, int cols, bool has_signs) {
  const DType dtype = stack.first.dtype;
  std::uniform_real_distribution<float> exponent(-3, 1);
  for (int i = 0; i < stack.layers * rows * cols; ++i) {
    uint8_t* to = At(i / cols / rows, i / cols % rows, i % cols);
    const float value = std::exp2(exponent(generator)) * (has_signs && generator() % 2 ? -1 : 1);
    if (dtype == DType::kFloat32) Write(to, value);
    if (dtype == DType::kBFloat16) Write(to, cutlass::bfloat16_t(value));
    if (dtype == DType::kFloat16) Write(to, cutlass::half_t(value));
    if (dtype == DType::kE4M3) Write(to, cutlass::float_e4m3_t(value));
    if (dtype == DType::kE8M0) *to = 127 + std::ilogb(value);
  }
}

double Floats::operator()(int layer, int row, int col) const {
  const uint8_t* from = At(layer, row, col);
  const DType dtype = stack.first.dtype;
  if (dtype == DType::kBFloat16) return model::BFloat16(Read<uint16_t>(from));
  if (dtype == DType::kFloat16) return model::Float16(Read<uint16_t>(from));
  if (dtype == DType::kE4M3) return model::E4M3(*from);
  return dtype == DType::kFloat32 ? Read<float>(from) : model::E8M0(*from);
}

void Floats::Erase() { std::ranges::fill(bytes_, 0xff); }

int Floats::CountWritten() const {
  const size_t size = SizeOf(stack.first.dtype);
  int count = 0;
  for (size_t i = 0; i < bytes_.size(); i += size)
    count += memcmp(&bytes_[i], "\xff\xff\xff\xff", size) != 0;
  return count;
}

Output::Output(const Shape& shape, DType dtype, const std::function<double(int, int)>& a,
               const std::function<double(int, int, int)>& b, bool squares)
    : shape_(shape),
      squares_(squares),
      out_(dtype, shape.batch, shape.m, shape.n, /*transposed=*/shape.splits),
      bias_(DType::kBFloat16, 1, std::max(shape.experts(), 1), shape.n),
      acc_(DType::kFloat32, shape.batch, shape.m, shape.n, /*transposed=*/!shape.splits) {
  std::vector<double> weights, token(shape.k);
  for (int i = 0; i < shape.layers() * shape.n; ++i) {
    for (int k = 0; k < shape.k; ++k) weights.push_back(b(i / shape.n, i % shape.n, k));
  }
  for (int row = 0; row < shape.batch * shape.m && shape.ExpertOf(row) >= 0; ++row) {
    const int expert = shape.ExpertOf(row);
    for (int k = 0; k < shape.k; ++k) token[k] = a(row, k);
    for (int col = 0; col < shape.n; ++col) {
      double sum = bias_(0, shape.experts() ? expert : 0, col), magnitude = sum;
      for (int k = 0; k < shape.k; ++k) {
        const double term = token[k] * weights[(expert * shape.n + col) * shape.k + k];
        sum += term, magnitude += std::abs(term);
      }
      // An error e in the sum becomes one of 2 |sum| e + e^2 in its square.
      if (squares) {
        magnitude *= 2 * std::abs(sum) + kShare * magnitude;
        sum = std::pow(std::max(sum, 0.), 2);
      }
      const double acc = acc_(row / shape.m, row % shape.m, col);
      exact_.push_back(sum + acc), magnitude_.push_back(magnitude + acc);
    }
  }
}

matmul::Epilogue Output::epilogue() const {
  return {.out = out_.stack,
          .acc = acc_.stack,
          .bias = bias_.stack.first,
          .activation = squares_ ? Activation::kRelu2 : Activation::kNone};
}

void Output::Check() const {
  const DType dtype = out_.stack.first.dtype;
  const double rounding = dtype == DType::kBFloat16  ? 0x1p-8
                          : dtype == DType::kFloat16 ? 0x1p-11
                                                     : 0;
  for (size_t i = 0; i < exact_.size(); ++i) {
    const int row = i / shape_.n, col = i % shape_.n;
    const double got = out_(row / shape_.m, row % shape_.m, col);
    if (std::isnan(exact_[i]) && std::isnan(got)) continue;
    if (!(std::abs(got - exact_[i]) <= kShare * magnitude_[i] + rounding * std::abs(exact_[i]))) {
      Fail<std::logic_error>("out[", row, ", ", col, "] is ", got, ", expected ", exact_[i]);
    }
  }
  if (out_.CountWritten() != int(exact_.size()))
    Fail<std::logic_error>("it wrote outside its groups");
}
