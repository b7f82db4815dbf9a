// Shows test_library.py the device libraries' layouts and descriptors, and runs the parts of the
// gfx1250 library that no op uses.
#include <map>
#include <string>

#include "kernels/device/gfx1250/async_copy.cuh"
#include "kernels/device/gfx1250/buffer.cuh"
#include "kernels/device/gfx1250/tensor_mover.cuh"
#include "kernels/device/gfx1250/wmma.cuh"
#include "kernels/device/gfx9/mfma.cuh"
#include "kernels/device/grid.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln::gfx1250 {

using amd::Side;
using enum Format;
using One = Tiling<16, 16>;
using Grid = Tiling<64, 128, 2, 4>;
using Pairs = Tiling<128, 128, 2, 4, 2, 2>;

// What must not compile, beside the nearest thing that must.
template <class A, class B, class Sum = Accumulator<One>>
concept HasWmma = requires(A a, B b, Sum sum) { Wmma(a, b, sum); };
template <class A, class B, class... Scales>
concept HasScaled = requires(A a, B b, Accumulator<One> sum, Scales... scales) {
  WmmaScaled(a, b, sum, scales...);
};
template <int... kSizes>
concept HasTiling = requires { typename amd::Tiling<kWaveLanes, kSizes...>; };
template <int... kSizes>
concept HasBox = requires { typename TensorBox<kSizes...>; };
template <int... kSizes>
concept HasStore = requires { TensorBox<kSizes...>::Store({}, nullptr); };
template <class Tiles>
concept HasOperand = requires { typename OperandA<Tiles, kE4M3>; };

static __device__ void Mismatches() {
  static_assert(HasWmma<OperandA<One, kFloat16>, OperandB<One, kFloat16>>);
  static_assert(!HasWmma<OperandA<One, kFloat16>, OperandB<One, kBFloat16>>);
  static_assert(!HasWmma<OperandB<One, kFloat16>, OperandA<One, kFloat16>>);
  static_assert(HasWmma<OperandA<One, kE4M3>, OperandB<One, kE5M2>>);
  static_assert(!HasWmma<OperandA<One, kE4M3>, OperandB<One, kE2M1>>);
  static_assert(!HasWmma<OperandA<One, kE4M3>, OperandB<One, kInt8>>);
  static_assert(HasWmma<OperandA<One, kInt8>, OperandB<One, kUInt8>, Accumulator<One, int32_t>>);
  static_assert(!HasWmma<OperandA<One, kInt8>, OperandB<One, kUInt8>>);
  static_assert(!HasWmma<OperandA<Grid, kFloat16>, OperandB<One, kFloat16>>);
  static_assert(!HasWmma<OperandA<One, kFloat16>, OperandB<One, kFloat16>, Accumulator<Grid>>);
  static_assert(HasScaled<OperandA<One, kE2M1>, OperandB<One, kE5M2>>);
  static_assert(HasScaled<OperandA<One, kE2M1>, OperandB<One, kE5M2>, ScalesA<One>, ScalesB<One>>);
  static_assert(!HasScaled<OperandA<One, kE2M1>, OperandB<One, kE5M2>, ScalesB<One>, ScalesA<One>>);
  static_assert(!HasScaled<OperandA<One, kE2M1>, OperandB<One, kE5M2>, ScalesA<Grid>>);
  static_assert(!HasScaled<OperandA<One, kBFloat16>, OperandB<One, kE5M2>>);
  static_assert(HasTiling<32, 48, 2, 3> && !HasTiling<32, 48, 2, 2> && !HasTiling<24, 16>);
  static_assert(HasTiling<64, 16, 2, 1, 2, 1> && !HasTiling<96, 16, 2, 1, 2, 1>);
  static_assert(HasStore<4, 8, 16, 4> && HasBox<8, 8, 16, 4> && !HasStore<8, 8, 16, 4>);
  static_assert(HasOperand<One> && !HasOperand<amd::Tiling<64, 16, 16>>);
  static_assert(HasBox<2, 8, 48> && !HasBox<2, 8, 48, 16> && !HasBox<3, 8, 64> &&
                !HasBox<1, 8, 64, 6>);
}

// The (row, column) of each value of each thread. e2m1 counts in bytes, as Triton does.
template <class Tiles, Side kOperand, class Layout>
int* ListOperand(int* places) {
  using Operand = amd::Operand<Tiles, kOperand, Layout>;
  constexpr int kStep = Operand::kBits == 4 ? 2 : 1;
  for (int thread = 0; thread < Tiles::kThreads; ++thread) {
    for (int i = 0; i < Operand::kParts * Layout::kValues; i += kStep) {
      const auto [row, col] = Operand::At(thread, i / Layout::kValues, i % Layout::kValues);
      *places++ = row, *places++ = col / kStep;
    }
  }
  return places;
}

template <class Tiles>
int* ListSum(int* places) {
  using Sum = Accumulator<Tiles>;
  for (int thread = 0; thread < Tiles::kThreads; ++thread) {
    for (int i = 0; i < Sum::kPartsM * Sum::kPartsN * Sum::kValues; ++i) {
      const int part = i / Sum::kValues;
      const auto [row, col] =
          Sum::At(thread, part / Sum::kPartsN, part % Sum::kPartsN, i % Sum::kValues);
      *places++ = row, *places++ = col;
    }
  }
  return places;
}

template <class Tiles, class Values, class Packed = Values, class Scales = Values>
int* ListPart(const std::string& part, int* places) {
  if (part == "a") return ListOperand<Tiles, Side::kA, Values>(places);
  if (part == "b") return ListOperand<Tiles, Side::kB, Values>(places);
  if (part == "a4") return ListOperand<Tiles, Side::kA, Packed>(places);
  if (part == "b4") return ListOperand<Tiles, Side::kB, Packed>(places);
  if (part == "a_scales") return ListOperand<Tiles, Side::kA, Scales>(places);
  if (part == "b_scales") return ListOperand<Tiles, Side::kB, Scales>(places);
  return ListSum<Tiles>(places);
}

struct Params {
  const uint32_t* in;
  uint32_t* out;
  int size;
  bool waits;
};

// Two waves reverse 64 groups of four words, then 64 words, and then 64 pairs.
__global__ void Reverse(const Params p) {
  uint32_t* const lds = DynamicShared<uint32_t>();
  const int self = threadIdx.x, other = 63 - self;
  CopyAsync<16>(lds + 4 * self, p.in + 4 * self);
  CopyAsync<4>(lds + 256 + self, p.in + 256 + self);
  CopyAsync<8>(lds + 320 + 2 * self, p.in + 320 + 2 * self);
  WaitForAsyncCopies<2>();
  __syncthreads();
  reinterpret_cast<uint4*>(p.out)[self] = reinterpret_cast<uint4*>(lds)[other];
  if (p.waits) WaitForAsyncCopies();
  __syncthreads();
  p.out[256 + self] = lds[256 + other];
  for (int i = 0; i < 2; ++i) p.out[320 + 2 * self + i] = lds[320 + 2 * other + i];
}

// One wave feeds the other through a single stage, for three rounds. A round has a box of 2 x 16
// words from rows of `size` words, and 32 more words by async copies.
__global__ void Relay(const Params p) {
  using Box = TensorBox<4, 2, 16, 8>;
  struct Shared {
    Barrier full, empty;
    uint32_t box[2][Box::kPitch / 4], words[32];
  };
  Shared& lds = *DynamicShared<Shared>();
  const int lane = threadIdx.x % kWaveLanes;
  if (threadIdx.x == 0) lds.full.Init(1 + kWaveLanes), lds.empty.Init(kWaveLanes);
  __syncthreads();
  for (int round = 0; round < 3; ++round) {
    if (threadIdx.x < kWaveLanes) {
      if (round > 0) lds.empty.Wait((round - 1) % 2);
      Box::Load(lds.box, {p.in + 32 * round, 16, 2, uint32_t(p.size)}, &lds.full);
      CopyAsync<4>(lds.words + lane, p.in + 96 + 32 * round + lane);
      lds.full.ArriveAfterAsyncCopies();
    } else {
      if (p.waits) lds.full.Wait(round % 2);
      p.out[32 * round + lane] = lds.box[lane / 16][lane % 16];
      p.out[96 + 32 * round + lane] = lds.words[lane];
      lds.empty.Arrive();
    }
  }
}

// Two waves fill a box of 4 x 16 words twice. Each time one wave stores three rows of `size` words
// from it, 32 words apart: first with padding, and then with none but with a barrier.
__global__ void Scatter(const Params p) {
  using Padded = TensorBox<4, 4, 16, 8>;
  struct Shared {
    Barrier stored;
    uint32_t box[4 * Padded::kPitch / 4];
  };
  Shared& lds = *DynamicShared<Shared>();
  const int self = threadIdx.x;
  if (self == 0) lds.stored.Init(1);
  lds.box[self / 16 * Padded::kPitch / 4 + self % 16] = p.in[self];
  __syncthreads();
  if (self < kWaveLanes) {
    Padded::Store({p.out, 32, 3, uint32_t(p.size)}, lds.box);
    if (p.waits) WaitForTensorCopies();
  }
  __syncthreads();
  lds.box[self] = p.in[64 + self];
  __syncthreads();
  if (self < kWaveLanes) {
    TensorBox<4, 4, 16>::Store({p.out + 128, 32, 3, uint32_t(p.size)}, lds.box, &lds.stored);
  }
  lds.stored.Wait(0);
}

// `in` has 128 rows of A and 128 of B, of 256 bytes each, and then 8 bytes of scales for each of
// them. Two instructions' depth goes into rows of 128 sums.
template <class Tiles, Format kA, Format kB, bool kScaled = false>
__global__ __launch_bounds__(Tiles::kThreads) void Multiply(const Params p) {
  constexpr int kPitch = 256, kRows = 128, kDepth = Layout<kA>::kDepth;
  using T = std::conditional_t<IsInteger(kA), int32_t, float>;
  const char *const rows = reinterpret_cast<const char*>(p.in), *const scales =
                                                                    rows + 2 * kRows * kPitch;
  Accumulator<Tiles, T> sum;
  for (int step = 0; step < 2; ++step) {
    const auto a = OperandA<Tiles, kA>::Load(rows + step * kDepth * BitsOf(kA) / 8, kPitch);
    const auto b =
        OperandB<Tiles, kB>::Load(rows + kRows * kPitch + step * kDepth * BitsOf(kB) / 8, kPitch);
    if constexpr (kScaled) {
      WmmaScaled(a, b, sum, ScalesA<Tiles>::Load(scales + 4 * step, 8),
                 ScalesB<Tiles>::Load(scales + 8 * kRows + 4 * step, 8));
    } else {
      Wmma(a, b, sum);
    }
  }
  sum.ForEach([&](amd::Position at, T value) {
    reinterpret_cast<T*>(p.out)[at.row * kRows + at.col] = value;
  });
}

// Copies 64 values of each width to a kilobyte of its own, from `size` bytes to 2 * `size`.
__global__ void Bounded(const Params p) {
  const auto copy = [&]<class T>(T, int place) {
    const Buffer from(p.in, p.size), to(p.out + 256 * place, 2 * p.size);
    to.Store(threadIdx.x * sizeof(T), from.Load<T>(threadIdx.x * sizeof(T)));
  };
  copy(uint8_t{}, 0), copy(uint16_t{}, 1), copy(float{}, 2), copy(uint64_t{}, 3), copy(uint4{}, 4);
  Mismatches();
}

#pragma GCC visibility push(default)
extern "C" {

// Returns how many ints it wrote. The names are those of triton.json.
int ListLayout(const char* name, const char* part, int* places) {
  using Wave64 = amd::Tiling<64, 16, 16>;
  const std::map<std::string, int* (*)(const std::string&, int*)> lists = {
      {"mfma_f32_16x16x16f16", ListPart<Wave64, gfx942::Layout<kFloat16>>},
      {"mfma_f32_16x16x16bf16_1k", ListPart<Wave64, gfx942::Layout<kBFloat16>>},
      {"mfma_f32_16x16x32_fp8_fp8", ListPart<Wave64, gfx942::Layout<kE4M3>>},
      {"mfma_f32_16x16x32_f16", ListPart<Wave64, gfx950::Layout<kFloat16>>},
      {"mfma_f32_16x16x32_bf16", ListPart<Wave64, gfx950::Layout<kBFloat16>>},
      {"mfma_scale_f32_16x16x128_f8f6f4",
       ListPart<Wave64, gfx950::Layout<kE4M3>, gfx950::Layout<kE2M1>, gfx950::ScaleLayout>},
      {"wmma_f32_16x16x32_f16", ListPart<One, Layout<kFloat16>>},
      {"wmma_f32_16x16x32_bf16", ListPart<One, Layout<kBFloat16>>},
      {"wmma_scale_f32_16x16x128_f8f6f4", ListPart<One, Layout<kE5M2>, Layout<kE2M1>, ScaleLayout>},
      {"64 x 128 on 2 x 4 waves", ListPart<Grid, Layout<kE4M3>, Layout<kE2M1>, ScaleLayout>},
      {"128 x 128 on 2 x 4 waves of 2 x 2 tiles",
       ListPart<Pairs, Layout<kE4M3>, Layout<kE2M1>, ScaleLayout>},
      {"wmma_f32_16x16x128_fp8_fp8", ListPart<One, Layout<kE4M3>>},
      {"wmma_f32_16x16x128_fp8_bf8", ListPart<One, Layout<kE4M3>>},
      {"wmma_f32_16x16x128_bf8_fp8", ListPart<One, Layout<kE5M2>>},
      {"wmma_f32_16x16x128_bf8_bf8", ListPart<One, Layout<kE5M2>>},
      {"wmma_i32_16x16x64_iu8", ListPart<One, Layout<kInt8>>},
      {"wmma_f32_16x16x4_f32", ListPart<One, Layout<kFloat32>>},
  };
  return lists.at(name)(part, places) - places;
}

// For the boxes of triton.json, in order. `window` is the address, row stride, rows and columns.
void DescribeBox(int box, bool stores, const int64_t* window, uint32_t barrier,
                 TensorDescriptor* descriptor) {
  const auto of = [&]<class Box>(Box) { return stores ? Box::DescribeStore : Box::Describe; };
  const auto describe = {of(TensorBox<1, 8, 128, 16>{}), of(TensorBox<1, 16, 32, 16>{}),
                         of(TensorBox<2, 4, 128, 8>{}), of(TensorBox<4, 32, 16>{})};
  *descriptor = describe.begin()[box](window[0], window[1], window[2], window[3], 0, barrier);
}

void ListConstants(int64_t* constants) {
  constants[0] = Barrier::InitialState(5);
  constants[1] = 1 << Barrier::kPhaseBit;
  constants[2] = Buffer::kFlags;
}

// Returns null, or why it failed.
const char* RunProbe(const char* name, int device, const uint32_t* in, uint32_t* out, int size,
                     bool waits) try {
  const DeviceGuard guard(Device{Device::Kind::kRocm, device});
  using Two = Tiling<32, 32, 2, 1>;
  const std::map<std::string, void (*)(const LaunchShape&, const Params&, Stream)> launches = {
      {"reverse", Launch<Reverse>},
      {"relay", Launch<Relay>},
      {"scatter", Launch<Scatter>},
      {"bounded", Launch<Bounded>},
      {"e4m3 by e4m3", Launch<Multiply<Two, kE4M3, kE4M3>>},
      {"e4m3 by e5m2", Launch<Multiply<Two, kE4M3, kE5M2>>},
      {"e5m2 by e4m3", Launch<Multiply<Two, kE5M2, kE4M3>>},
      {"e5m2 by e5m2", Launch<Multiply<Two, kE5M2, kE5M2>>},
      {"int8 by uint8", Launch<Multiply<Two, kInt8, kUInt8>>},
      {"uint8 by int8", Launch<Multiply<Two, kUInt8, kInt8>>},
      {"float32 by float32", Launch<Multiply<Two, kFloat32, kFloat32>>},
      {"128 x 48", Launch<Multiply<Tiling<128, 48, 2, 1, 2, 1>, kE4M3, kE5M2, true>>},
      {"48 x 128", Launch<Multiply<Tiling<48, 128, 1, 2, 3, 4>, kE4M3, kE5M2, true>>},
  };
  launches.at(name)({1, 64, 2048}, {in, out, size, waits}, nullptr);
  return nullptr;
} catch (const std::exception& error) {
  static std::string message;
  return (message = error.what()).c_str();
}
}
#pragma GCC visibility pop

}  // namespace warpkiln::gfx1250
