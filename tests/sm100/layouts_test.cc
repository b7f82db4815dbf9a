// Our descriptors, and the layouts that the model assumes, against CUTLASS's definitions.
#include "tests/sm100/model/layouts.h"

#include "cute/tensor.hpp"
#include "kernels/device/sm100/descriptors.h"
#include "tests/sm100/cases.h"

// They rely on cute/tensor.hpp.
#include "cute/atom/mma_traits_sm100.hpp"
#include "cutlass/detail/sm100_blockscaled_layout.hpp"

namespace {

using namespace warpkiln::sm100;
using cute::_1, cute::_128, cute::_256, cute::_32, cute::_4, cute::Shape;
namespace umma = cute::UMMA;

using E4M3 = cutlass::float_e4m3_t;
using E5M2 = cutlass::float_e5m2_t;
using E8M0 = cutlass::float_ue8m0_t;
using UE4M3 = cutlass::float_ue4m3_t;
using PackedE2M1 = cutlass::float_e2m1_t;
using PaddedE2M1 = cutlass::detail::float_e2m1_unpacksmem_t;
constexpr umma::Major kK = umma::Major::K;

template <class T>
constexpr NarrowFormat kFormatOf = std::is_same_v<T, E4M3>   ? NarrowFormat::kE4M3
                                   : std::is_same_v<T, E5M2> ? NarrowFormat::kE5M2
                                                             : NarrowFormat::kE2M1;

template <class A, class B, int N>
void ExpectScaled(uint32_t ours) {
  for (uint32_t byte = 0; byte < 4; ++byte) {
    const uint64_t theirs =
        umma::make_runtime_instr_desc_block_scaled<A, B, float, E8M0, 128, N, kK, kK>(byte << 30,
                                                                                      byte << 30);
    Expect((ours | instruction::ScaleByte(byte)) == theirs >> 32);
  }
}

template <int N, class A, class... B>
void ExpectPairs() {
  (ExpectScaled<A, B, N>(instruction::MxF8F4(kFormatOf<A>, kFormatOf<B>, N)), ...);
}

template <class T, int kBlocks, int N>
void ExpectHalves() {
  constexpr bool kIsBFloat16 = std::is_same_v<T, cutlass::bfloat16_t>;
  Expect(instruction::Halves(kIsBFloat16, false, kBlocks, N) ==
         umma::make_instr_desc<T, T, float, 128 * kBlocks, N, kK, kK>().desc_);
  Expect(instruction::Halves(kIsBFloat16, true, kBlocks, N) ==
         umma::make_instr_desc<T, T, float, 128 * kBlocks, N, umma::Major::MN, kK>().desc_);
}

template <int N>
void TestInstructions() {
  using cutlass::bfloat16_t;
  Expect(instruction::E4M3(N) == umma::make_instr_desc<E4M3, E4M3, float, 128, N, kK, kK>().desc_);
  Expect(instruction::BFloat16(N) ==
         umma::make_instr_desc<bfloat16_t, bfloat16_t, float, 128, N, kK, kK>().desc_);
  ExpectHalves<bfloat16_t, 1, N>(), ExpectHalves<cutlass::half_t, 1, N>();
  ExpectHalves<bfloat16_t, 2, N>(), ExpectHalves<cutlass::half_t, 2, N>();
  Expect(instruction::Nvfp4(N) ==
         umma::make_runtime_instr_desc_block_scaled<PackedE2M1, PackedE2M1, float, UE4M3, 128, N,
                                                    kK, kK>(0, 0) >>
             32);
  ExpectScaled<PackedE2M1, PackedE2M1, N>(instruction::MxF4(N));
  ExpectPairs<N, E4M3, E4M3, E5M2, PaddedE2M1>();
  ExpectPairs<N, E5M2, E4M3, E5M2, PaddedE2M1>();
  ExpectPairs<N, PaddedE2M1, E4M3, E5M2>();
}

// CUTLASS's descriptor for a matrix at address 0, which is where it takes any to be on the host.
template <class Layout>
uint64_t DescriptorOf(Layout layout) {
  alignas(1024) static uint8_t shared[1];
  return umma::make_umma_desc<kK>(cute::make_tensor(cute::make_smem_ptr(shared), layout));
}

void TestSwizzledMatrix() {
  const auto tile = cute::tile_to_shape(umma::Layout_K_SW128_Atom<uint8_t>{}, Shape<_128, _128>{});
  const auto offsets = cute::as_position_independent_swizzle_layout(tile);
  for (int row = 0; row < 128; ++row) {
    for (int byte = 0; byte < 128; ++byte) {
      Expect(int(model::MatrixByte(byte / 32 * 32, 128, 1024, row, byte % 32)) ==
             offsets(row, byte));
    }
  }
  const uint64_t theirs = DescriptorOf(cute::composition(tile, Shape<_128, _32>{}));
  Expect(SharedMatrix::Swizzled(0).bits() == theirs);
  // In a cluster, an address has the block's rank in its high bits.
  umma::SmemDescriptor moved{theirs};
  moved.start_address_ = (0x38000 + 96) >> 4;
  Expect(SharedMatrix::Swizzled(0x1038000).Step(3).bits() == moved);
}

// Two boxes of 64 values of K by 64 rows, one after the other.
void TestTransposedMatrix() {
  using cute::_16, cute::_2, cute::_64;
  const auto tile = cute::tile_to_shape(umma::Layout_MN_SW128_Atom<uint16_t>{}, Shape<_128, _64>{},
                                        cute::Step<_2, _1>{});
  const auto offsets = cute::as_position_independent_swizzle_layout(tile);
  alignas(1024) static uint16_t shared[1];
  const uint64_t theirs = umma::make_umma_desc<umma::Major::MN>(
      cute::make_tensor(cute::make_smem_ptr(shared), cute::composition(tile, Shape<_128, _16>{})));
  Expect(SharedMatrix::Transposed(0).bits() == theirs);
  for (int k = 0; k < 64; ++k) {
    const umma::SmemDescriptor step{SharedMatrix::Transposed(0).StepDown(k / 16).bits()};
    for (int row = 0; row < 128; ++row) {
      const int byte =
          model::TransposedByte(step.start_address_ << 4, step.leading_byte_offset_ << 4,
                                step.stride_byte_offset_ << 4, row, k % 16);
      Expect(byte == 2 * offsets(row, k));
    }
  }
}

// A CuTe layout maps (block, index) to a column-major position.
template <int N>
void TestPair() {
  using cutlass::half_t;
  using Atom =
      cute::MMA_Traits<cute::SM100_MMA_F16BF16_2x1SM_SS<half_t, half_t, float, 256, N, kK, kK>>;
  using cute::make_coord;
  const auto sums =
      umma::tmem_frg_2sm<float>::make(Shape<Shape<_128, cute::Int<N>>, _1, _1>{}).layout();
  for (int col = 0; col < N; ++col) {
    const model::Share b = model::ShareOf(col, N, 2);
    Expect(typename Atom::BLayout{}(b.block, make_coord(b.row, 0)) == col);
    for (int row = 0; row < 256; ++row) {
      const model::Share a = model::ShareOf(row, 256, 2);
      Expect(typename Atom::ALayout{}(a.block, make_coord(a.row, 0)) == row);
      Expect(typename Atom::CLayout{}(a.block, make_coord(a.row, col)) == row + 256 * col);
      Expect(int(sums(make_coord(a.row, col), 0, 0)) == (a.row << 16 | col));
    }
  }
}

void TestScalesInSharedMemory() {
  const cutlass::detail::Sm1xxBlockScaledBasicChunk<32>::SfAtom atom;
  const cutlass::detail::Sm1xxBlockScaledBasicChunk<16>::SfAtom nvfp4;
  for (int position = 0; position < 128; ++position) {
    for (int k = 0; k < 64; ++k) Expect(nvfp4(ScaleRowAt(position), k) == 4 * position + k / 16);
    for (int k = 0; k < 128; ++k) Expect(atom(ScaleRowAt(position), k) == 4 * position + k / 32);
  }
  // A single column of 16 bytes has no use for the leading offset.
  const umma::SmemDescriptor ours{SharedMatrix::Scales(0).bits()};
  umma::SmemDescriptor theirs{
      DescriptorOf(cute::tile_to_shape(umma::Layout_K_INTER_Atom<uint8_t>{}, Shape<_32, _32>{}))};
  theirs.leading_byte_offset_ = 0;
  Expect(ours.desc_ == theirs.desc_);
}

// Four scales of each row, which take `kSteps` products.
template <bool kOfA, int kRows, int kSteps, class Scale = E8M0, int kBlock = 32>
void TestScalesInTensorMemory() {
  using Fragment =
      umma::tmem_sf_frg<Scale, kBlock, 1, kOfA, umma::TmemAllocMode::ScaleFactorDuplicated4by1>;
  using cute::Int, cute::make_coord;
  const auto layout =
      Fragment::make(
          Shape<Shape<Int<kRows>, Shape<Int<kBlock>, Int<4 / kSteps>>>, _1, Int<kSteps>>{})
          .layout();
  for (int row = 0; row < kRows; ++row) {
    for (int block = 0; block < 4; ++block) {
      for (int quarter = 0; quarter < 4; ++quarter) {
        const auto in_product =
            make_coord(make_coord(row, quarter), make_coord(0, block % (4 / kSteps)));
        const uint32_t byte = layout(in_product, 0, block / (4 / kSteps));
        Expect(byte == 4 * model::ScaleCell(row, quarter) + block);
      }
    }
  }
}

}  // namespace

int main() {
  Case("instruction descriptors",
       [] { TestInstructions<16>(), TestInstructions<48>(), TestInstructions<256>(); });
  Case("a swizzled matrix", TestSwizzledMatrix);
  Case("a transposed matrix", TestTransposedMatrix);
  Case("a pair's operands and sums", [] { TestPair<16>(), TestPair<48>(), TestPair<256>(); });
  Case("scales in shared memory", TestScalesInSharedMemory);
  Case("scales in tensor memory", [] {
    TestScalesInTensorMemory<true, 128, 4>(), TestScalesInTensorMemory<false, 256, 4>();
    TestScalesInTensorMemory<true, 128, 2>(), TestScalesInTensorMemory<false, 256, 2>();
    TestScalesInTensorMemory<true, 128, 1, UE4M3, 16>();
    TestScalesInTensorMemory<false, 128, 1, UE4M3, 16>();
  });
  Case("the map that pads e2m1", [] {
    Expect(cute::TMA::to_CUtensorMapDataType<PaddedE2M1>() ==
           CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B);
  });
  return failed_cases > 0;
}
