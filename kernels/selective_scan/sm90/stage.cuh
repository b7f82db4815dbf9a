// The ring of chunks in the Hopper kernel's shared memory, and the products that read it.
#pragma once

#include "kernels/device/sm80/shared.cuh"
#include "kernels/device/sm90/barrier.cuh"
#include "kernels/device/sm90/wgmma.cuh"
#include "kernels/selective_scan/state_fragment.cuh"

namespace warpkiln::selective_scan::hopper {

inline constexpr int kTokens = WgmmaLayout::kTokens, kBoxBytes = WgmmaLayout::kBoxBytes;
inline constexpr int kRowBytes = 128;

// Two floats, each as the sum of two bfloat16 values. A product with them takes two instructions,
// where one in float32 takes five, and it too rounds only once.
struct alignas(8) SplitPair {
  SplitPair() = default;
  __device__ SplitPair(float first, float second)
      : high(Round(first, second)), low(Round(first - Widen(high).x, second - Widen(high).y)) {}

  __device__ uint32_t Times(uint32_t pair) const {
    const auto halves = [](uint32_t word) { return BitCast<__nv_bfloat162>(word); };
    return BitCast<uint32_t>(
        __hfma2(halves(pair), halves(high), __hmul2(halves(pair), halves(low))));
  }

  uint32_t high, low;
};

struct StageControl {
  // For each token: dt', the sum of dt' * A so far in base 2, and dt' times the later decay.
  float2 steps[kTokens / 2], exponents[kTokens / 2];
  SplitPair to_end[kTokens / 2];
  sm90::Barrier full;   // The boxes and the floats have arrived.
  sm90::Barrier done;   // The state has advanced, and the outputs have replaced x.
  sm90::Barrier empty;  // The outputs have been read.
  uint64_t padding;
};

template <int kDstate>
class Stage {
 public:
  static constexpr WgmmaLayout kLayout{kDstate};
  static constexpr int kStages = kLayout.stages, kBoxes = kLayout.boxes, kC = kLayout.c;
  static constexpr int kBytes = kLayout.stage_bytes, kWeights = kLayout.weights;
  static constexpr int kControl = kLayout.control;
  static_assert(kControl + kStages * sizeof(StageControl) + 8 == kLayout.bytes);

  // The stage of a piece's token.
  __device__ explicit Stage(uint32_t token = 0)
      : position_{int(token / kTokens % kStages), token / kTokens / kStages % 2} {}

  __device__ void Advance() { position_.Advance(kStages); }
  __device__ uint32_t phase() const { return position_.phase; }

  __device__ char* x() const { return Base() + position_.stage * kBytes; }
  __device__ char* b() const { return x() + WgmmaLayout::b; }
  __device__ char* c() const { return x() + kC; }
  __device__ StageControl& control() const { return Controls()[position_.stage]; }

  // There is room for the weights of only one chunk.
  static __device__ char* weights() { return Base() + kWeights; }
  static __device__ sm90::Barrier& weights_full() {
    return *reinterpret_cast<sm90::Barrier*>(Controls() + kStages);
  }

 private:
  static __device__ char* Base() {
    extern __shared__ __align__(1024) char swizzled[];
    return swizzled;
  }
  static __device__ StageControl* Controls() {
    return reinterpret_cast<StageControl*>(Base() + kControl);
  }

  sm90::RingPosition position_;
};

// The weights' warps wait here while the state's warps pass the silent tokens. From further ahead,
// they could not tell one lap of the ring from another.
__device__ __forceinline__ void AwaitSilentTokens() {
  asm volatile("bar.sync 2, 256;" ::: "memory");
}
__device__ __forceinline__ void EndSilentTokens() {
  asm volatile("bar.arrive 2, 256;" ::: "memory");
}

// The address of a box's 16-byte packet.
__device__ __forceinline__ uint32_t PacketAt(const char* box, uint32_t row, uint32_t packet) {
  return cute::cast_smem_ptr_to_uint(box) + row * kRowBytes + (packet ^ row % 8) * 16;
}

// The inverse of sm80::LoadMatrices.
template <bool kTransposed>
__device__ __forceinline__ void StoreMatrices(uint32_t to, const Fragment& words) {
  if constexpr (kTransposed) {
    asm volatile("stmatrix.sync.aligned.x4.trans.m8n8.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(to),
                 "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.x4.m8n8.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(to),
                 "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
  }
}

using Major = cute::SM90::GMMA::Major;
using Sums = float[32];  // A warpgroup's 64 x 64.

// The k-th 16 values along the rows of neighbouring boxes.
__device__ __forceinline__ uint64_t Columns(sm90::TileDescriptor boxes, int k) {
  return (boxes + (k / 4 * kBoxBytes + k % 4 * 32)).bits();
}

// Starts sums = a * b^T, plus the old sums if it `adds`. `a` is a descriptor, or in registers.
template <Major kB = Major::K, class A>
__device__ __forceinline__ void Multiply(const A& a, uint64_t b, Sums& sums, bool adds = true) {
  using namespace cute::SM90::GMMA;
  const ScaleOut scale = adds ? ScaleOut::One : ScaleOut::Zero;
  [&]<int... I>(std::integer_sequence<int, I...>) {
    if constexpr (std::is_same_v<A, uint64_t>) {
      MMA_64x64x16_F32BF16BF16_SS<Major::K, kB>::fma(a, b, sums[I]..., scale);
    } else {
      MMA_64x64x16_F32BF16BF16_RS<Major::K, kB>::fma(a[0], a[1], a[2], a[3], b, sums[I]..., scale);
    }
  }(std::make_integer_sequence<int, 32>{});
}

// Keeps the computation of a product's operand ahead of the fence that starts it.
template <int kCount>
__device__ __forceinline__ void PinFragments(Fragment (&fragments)[kCount]) {
#pragma unroll
  for (int i = 0; i < 4 * kCount; ++i) cute::warpgroup_fence_operand(fragments[i / 4][i % 4]);
}

}  // namespace warpkiln::selective_scan::hopper
