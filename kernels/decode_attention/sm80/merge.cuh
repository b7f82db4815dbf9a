// Adds the parts of a softmax in a fixed order: those of a CTA's warps, then those of its cluster.
// A thread takes four columns of a head, which is called an item.
#pragma once

#include "kernels/decode_attention/sm80/work.cuh"

namespace warpkiln::decode_attention {

struct Item {
  Mass mass;
  float4 sums;

  // From `count` parts in shared memory. The arguments are offsets and strides in bytes.
  static __device__ Item Merge(uint32_t count, uint32_t masses, uint32_t mass_stride, uint32_t sums,
                               uint32_t sum_stride) {
    constexpr int kAtOnce = 4;
    Item item{{kNoTop, 0}, {}};
#pragma unroll 1
    for (uint32_t first = 0; first < count; first += kAtOnce) {
      Item parts[kAtOnce];
      float top = item.mass.top;
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        parts[i] = {{kNoTop, 0}, {}};
        if (first + i < count) {
          parts[i] = {*SharedAt<Mass>(masses + (first + i) * mass_stride),
                      *SharedAt<float4>(sums + (first + i) * sum_stride)};
        }
        top = fmaxf(top, parts[i].mass.top);
      }
      Item merged{{top, 0}, {}};
      merged.Add(item);
#pragma unroll
      for (const Item& part : parts) merged.Add(part);
      item = merged;
    }
    return item;
  }

  __device__ void Add(const Item& part) {
    const float weight = Exp2(part.mass.top - mass.top);
    mass.total = fmaf(weight, part.mass.total, mass.total);
    sums = {fmaf(weight, part.sums.x, sums.x), fmaf(weight, part.sums.y, sums.y),
            fmaf(weight, part.sums.z, sums.z), fmaf(weight, part.sums.w, sums.w)};
  }
};

// The busy splits of a cluster own the bundles of items in turn. Each sends every bundle to its
// owner, whose barrier counts the bytes. Only Hopper's code has this.
class Cluster {
 public:
  static constexpr int kBundleItems = MmaLayout::kBundleColumns / 4;

  // No split may send before all have made their barriers. All threads call Open, then Meet.
  static __device__ void Open([[maybe_unused]] const MmaLayout& layout) {
#if __CUDA_ARCH__ == 900
    if (threadIdx.x == 0) {
      asm volatile(
          "mbarrier.init.shared::cta.b64 [%0], 1; fence.mbarrier_init.release.cluster;" ::"r"(
              SharedAddress(layout.barrier))
          : "memory");
    }
    __syncthreads();
    asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
#endif
  }

  static __device__ void Meet() {
#if __CUDA_ARCH__ == 900
    asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
#endif
  }

  // `busy` is a power of two.
  __device__ Cluster(const MmaLayout& layout, uint32_t split, uint32_t busy, uint32_t items)
      : layout_(layout), split_(split), busy_(busy) {
    shift_ = 31 - __clz(busy);
    most_ = (items / kBundleItems + busy - 1) >> shift_;
    owned_ = (items / kBundleItems + busy - 1 - split) >> shift_;
  }

  __device__ void Send([[maybe_unused]] uint32_t index, [[maybe_unused]] const Item& item) const {
#if __CUDA_ARCH__ == 900
    const uint32_t bundle = index / kBundleItems, place = split_ * most_ + (bundle >> shift_);
    uint32_t base;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(base)
        : "r"(SharedAddress(0)), "r"(bundle & (busy_ - 1)));
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
        " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(base + Sums(place, index)),
        "f"(item.sums.x), "f"(item.sums.y), "f"(item.sums.z), "f"(item.sums.w),
        "r"(base + layout_.barrier)
        : "memory");
    if (index % kBundleItems) return;
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%1, %2}, [%3];" ::
            "r"(base + Masses(place)),
        "f"(item.mass.top), "f"(item.mass.total), "r"(base + layout_.barrier)
        : "memory");
#endif
  }

  // Calls finish(index, item) for each item that this split owns.
  template <class Finish>
  __device__ void Receive([[maybe_unused]] Finish finish) const {
#if __CUDA_ARCH__ == 900
    constexpr uint32_t kSumBytes = kBundleItems * sizeof(float4);
    if (threadIdx.x >= owned_ * kBundleItems) return;
    const uint32_t barrier = SharedAddress(layout_.barrier);
    if (threadIdx.x == 0) {
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier),
                   "r"(owned_ * busy_ * uint32_t(kSumBytes + sizeof(Mass)))
                   : "memory");
    }
    for (uint32_t done = 0; !done;) {
      asm volatile(
          "{ .reg .pred done; mbarrier.try_wait.parity.shared::cta.b64 done, [%1], 0;"
          " selp.u32 %0, 1, 0, done; }"
          : "=r"(done)
          : "r"(barrier)
          : "memory");
    }
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < owned_ * kBundleItems; i += blockDim.x) {
      const uint32_t place = i / kBundleItems;
      finish(((place << shift_) + split_) * kBundleItems + i % kBundleItems,
             Item::Merge(busy_, Masses(place), most_ * sizeof(Mass), Sums(place, i),
                         most_ * kSumBytes));
    }
#endif
  }

 private:
  __device__ uint32_t Masses(uint32_t place) const {
    return layout_.inbox_masses + place * sizeof(Mass);
  }
  __device__ uint32_t Sums(uint32_t place, uint32_t index) const {
    return layout_.inbox_sums + (place * kBundleItems + index % kBundleItems) * sizeof(float4);
  }

  const MmaLayout& layout_;
  uint32_t split_, busy_, shift_;
  uint32_t most_, owned_;  // Bundles: of any split, and of this one.
};

}  // namespace warpkiln::decode_attention
