// Each line with an `error:` must fail to compile, with a message that matches. No other may.
#include <utility>

#include "kernels/device/sm100/tensor_memory.cuh"

using namespace warpkiln::sm100;

__device__ void Counts(TmemSlot& slot, int count) {
  Allocate(slot, Columns::Of<64>());
  Allocate(slot, Columns::Checked(count));
  Allocate(slot, Columns::Of<0>());                      // error: from 32 to 512
  Allocate(slot, Columns::Of<16>());                     // error: from 32 to 512
  Allocate(slot, Columns::Of<48>());                     // error: from 32 to 512
  Allocate<CtaGroup::kPair>(slot, Columns::Of<1024>());  // error: from 32 to 512
  const TensorMemory<> odd(slot, Columns::Of<96>());     // error: from 32 to 512
  Allocate(slot, count);                                 // error: no instance
  Allocate(slot, Columns(count));                        // error: inaccessible
}

__device__ void Owners(TmemSlot& slot, Columns columns, TensorMemory<>& other) {
  TensorMemory<> memory(slot, columns);
  TensorMemory<> copy(memory);                 // error: deleted
  TensorMemory<> moved(std::move(memory));     // error: deleted
  other = memory;                              // error: deleted
  new TensorMemory<>(slot, columns);           // error: deleted
  TensorMemory<>(slot, columns).get<float>();  // error: deleted
  Free(memory, columns);                       // error: no instance
}

__device__ void Pointers(TmemSlot& slot) {
  const TmemPtr<float, 32> start = Retrieve<float>(slot);
  [[maybe_unused]] const TmemPtr<float, 8> aligned = start.Advance<24>();
  const TmemPtr<float, 16> misaligned = start.Advance<24>();  // error: conversion
  const TmemPtr<int, 32> retyped = start;                     // error: conversion
  const TmemPtr<float> untyped = slot.address;                // error: constructor
  Retrieve<double>(slot);                                     // error: holds 32 bits
  Retrieve<float, 3>(slot);                                   // error: power of two
  Retrieve<float, 64>(slot);                                  // error: at most 32
  float too_few[8];
  Load(start, too_few);  // error: no instance
}
