#include "tests/sm100/model/tensor_core.h"

#include <bit>
#include <cstring>
#include <numeric>

#include "tests/sm100/model/formats.h"
#include "tests/sm100/model/layouts.h"

// It relies on the headers above.
#include "cute/arch/mma_sm100_desc.hpp"

namespace model::tcgen05 {
namespace {

namespace umma = cute::UMMA;

using Bytes = std::array<uint8_t, 32>;  // What one product takes of a row.
using Values = std::array<double, 64>;

umma::SmemDescriptor Checked(uint64_t bits, umma::LayoutType layout) {
  const umma::SmemDescriptor matrix{bits};
  Require(matrix.version_ == 1 && matrix.base_offset_ == 0 && matrix.lbo_mode_ == 0 &&
              matrix.layout_type_ == uint8_t(layout),
          "a matrix descriptor is not valid");
  return matrix;
}

// A row of a matrix in shared memory: 16 bytes if it is not swizzled, and otherwise 32.
Bytes SharedRow(const Block& block, uint64_t bits, umma::LayoutType layout, int row) {
  const umma::SmemDescriptor matrix = Checked(bits, layout);
  const bool swizzled = layout == umma::LayoutType::SWIZZLE_128B;
  const uint32_t start = matrix.start_address_ << 4;
  Require(!swizzled || start % 1024 <= 96, "a swizzled matrix does not start with its pattern");
  Bytes bytes{};
  for (int byte = 0; byte < (swizzled ? 32 : 16); byte += 16) {
    const uint32_t address =
        MatrixByte(start, swizzled ? 128 : 16, matrix.stride_byte_offset_ << 4, row, byte);
    memcpy(&bytes[byte], block.At(address, 16), 16);
  }
  return bytes;
}

Bytes TransposedRow(const Block& block, uint64_t bits, int row) {
  const umma::SmemDescriptor matrix = Checked(bits, umma::LayoutType::SWIZZLE_128B);
  const uint32_t start = matrix.start_address_ << 4;
  Require(start % 1024 == 0, "a swizzled matrix does not start with its pattern");
  Bytes bytes;
  for (int k = 0; k < 16; ++k) {
    const uint32_t address = TransposedByte(start, matrix.leading_byte_offset_ << 4,
                                            matrix.stride_byte_offset_ << 4, row, k);
    memcpy(&bytes[2 * k], block.At(address, 2), 2);
  }
  return bytes;
}

bool IsPacked(Kind kind) { return kind == Kind::kMxF4 || kind == Kind::kNvfp4; }
int DepthOf(Kind kind) { return kind == Kind::kF16 ? 16 : IsPacked(kind) ? 64 : 32; }

double Decode(Kind kind, int format, const Bytes& row, int k) {
  if (kind == Kind::kF16) {
    const uint16_t bits = row[2 * k] | row[2 * k + 1] << 8;
    if (umma::F16F32Format(format) == umma::F16F32Format::F16) return Float16(bits);
    Require(umma::F16F32Format(format) == umma::F16F32Format::BF16, "the format is not modelled");
    return BFloat16(bits);
  }
  if (IsPacked(kind)) {
    Require(umma::MXF4Format(format) == umma::MXF4Format::E2M1, "the format is not valid");
    return E2M1(row[E2M1Byte(k, false)], k);
  }
  if (umma::MXF8F6F4Format(format) == umma::MXF8F6F4Format::E4M3) return E4M3(row[k]);
  if (umma::MXF8F6F4Format(format) == umma::MXF8F6F4Format::E5M2) return E5M2(row[k]);
  Require(umma::MXF8F6F4Format(format) == umma::MXF8F6F4Format::E2M1, "the format is not modelled");
  return E2M1(row[E2M1Byte(k, true)], k);
}

double Scale(Block& block, Kind kind, uint32_t scales, int row, int byte) {
  Require(byte < 4, "a product's scales are not in one cell");
  const uint8_t code = *block.tmem.Cells(scales + ScaleCell(row, row / 32 % 4), 1) >> 8 * byte;
  if (kind != Kind::kNvfp4) return E8M0(code);
  Require(code < 128, "a scale has a sign");
  return UE4M3(code);
}

}  // namespace

void Execute(Block& block, const Mma& mma) {
  // The two kinds of descriptor agree in the formats and the shape.
  const umma::InstrDescriptor plain{mma.instruction};
  const umma::InstrDescriptorBlockScaled scaled{mma.instruction};
  const bool has_scales = mma.kind == Kind::kMxF8F6F4 || IsPacked(mma.kind);
  const bool is_nvfp4 = mma.kind == Kind::kNvfp4;
  const int block_size = is_nvfp4 ? 16 : 32, m = plain.m_dim_ << 4;
  const int n = plain.n_dim_ << 3, depth = DepthOf(mma.kind);
  Require(m == 128 * mma.ctas && n > 0 && n <= 256 && n % 16 == 0, "the shape is not valid");
  Require(!plain.sparse_flag_ && !plain.a_negate_ && !plain.b_negate_ &&
              (!plain.a_major_ || (mma.kind == Kind::kF16 && !mma.a_is_in_tmem)) &&
              !plain.b_major_ && !scaled.k_size_,
          "the instruction is not modelled");
  Require(has_scales ? umma::ScaleFormat(scaled.scale_format_) ==
                           (is_nvfp4 ? umma::ScaleFormat::UE4M3 : umma::ScaleFormat::UE8M0)
                     : umma::CFormat(plain.c_format_) == umma::CFormat::F32,
          "the format of the scales or the sums is not modelled");
  Require(mma.kind != Kind::kMxF4 || (scaled.a_sf_id_ | scaled.b_sf_id_) % 2 == 0,
          "a pair of scales is misaligned");

  const auto values = [&](bool of_a, Share share) {
    Block& holder = BlockOfRank(block.rank + share.block);
    const int row = share.row;
    Bytes bytes;
    if (of_a && mma.a_is_in_tmem) {
      memcpy(bytes.data(), holder.tmem.Cells(mma.a + (row << 16), 8), 32);
    } else if (of_a && plain.a_major_) {
      bytes = TransposedRow(holder, mma.a, row);
    } else {
      bytes = SharedRow(holder, of_a ? mma.a : mma.b, umma::LayoutType::SWIZZLE_128B, row);
    }
    Values result;
    double scale = 1;
    for (int k = 0; k < depth; ++k) {
      if (has_scales && k % block_size == 0) {
        scale = Scale(holder, mma.kind, of_a ? mma.a_scales : mma.b_scales, row,
                      (of_a ? scaled.a_sf_id_ : scaled.b_sf_id_) + k / block_size);
      }
      result[k] = scale * Decode(mma.kind, of_a ? plain.a_format_ : plain.b_format_, bytes, k);
    }
    return result;
  };

  std::vector<Values> b(n);
  for (int column = 0; column < n; ++column)
    b[column] = values(false, ShareOf(column, n, mma.ctas));
  for (int row = 0; row < m; ++row) {
    const Share share = ShareOf(row, m, mma.ctas);
    const Values a = values(true, share);
    uint32_t* sums = BlockOfRank(block.rank + share.block).tmem.Cells(mma.d + (share.row << 16), n);
    for (int column = 0; column < n; ++column) {
      const double before = mma.accumulate ? std::bit_cast<float>(sums[column]) : 0;
      const float sum = std::transform_reduce(&a[0], &a[0] + depth, &b[column][0], before);
      sums[column] = std::bit_cast<uint32_t>(sum);
    }
  }
}

// 32 rows of 16 bytes go to each quarter of the lanes.
void ExecuteCopy(Block& block, uint32_t address, uint64_t source) {
  for (int lane = 0; lane < 128; ++lane) {
    const Bytes row = SharedRow(block, source, umma::LayoutType::SWIZZLE_NONE, lane % 32);
    memcpy(block.tmem.Cells(address + (lane << 16), 4), row.data(), 16);
  }
}

}  // namespace model::tcgen05
