// A model of one AMD GPU, on which kernels that were compiled for the host run, a fiber a lane.
//
// A wave runs as far ahead of the others as barriers allow, and a copy into LDS spoils its
// destination when it starts and lands only when it is waited for. A store from LDS spoils what
// changes between those times. A missing barrier or wait therefore gives wrong results every time.
#pragma once

#include <cstdint>

namespace model {

struct Dim3 {
  unsigned x = 1, y = 1, z = 1;
};

struct Indices {
  Dim3 thread, block, block_size, grid_size;
  unsigned lane;
};

enum class Instruction { kPermute, kMultiply, kTensorCopy, kAsyncCopy, kWait, kArrive };

// The arguments and result of each, for one lane.
struct Permute {
  int address, value, result;
};

// With kFp8 and kMx, the operands' formats are numbers of ModelSetFormat. With kBytes, 1 is signed.
enum class Encoding { kFloat32, kFloat16, kBFloat16, kE4M3Fnuz, kFp8, kMx, kBytes };

struct Multiply {
  const char* name;  // Its entry in triton.json.
  Encoding encoding;
  const void *a, *b;
  void* sum;  // Of int32_t for kBytes, and otherwise of float.
  int a_format = 0, b_format = 0;
  uint32_t a_scales = 0, b_scales = 0;
  int a_half = 0, b_half = 0;  // The 16 lanes whose scales count, in a wave of 32.
};

struct TensorCopy {
  uint32_t words[12];
  bool stores;
  bool operator==(const TensorCopy&) const = default;
};

struct AsyncCopy {
  const void* from;
  void* to;
  int bytes;
};

enum Counter { kTensorCounter, kAsyncCounter };

struct Wait {
  Counter counter;
  unsigned pending;
};

struct Arrive {
  long* barrier;
  bool after_async_copies;
  long count, result;
};

}  // namespace model

// What a kernel calls.
#pragma GCC visibility push(default)
extern "C" {
extern model::Indices model_indices;
extern int model_gfx;          // The chip of this launch: 942 for gfx942.
extern int model_planted_bug;  // Which of a mutated source's bugs is switched on, or 0.
char* ModelDynamicLds();
// Returns when the wave's active lanes have all called it, and the instruction has run.
void ModelExecute(model::Instruction instruction, void* arguments);
void ModelBarrier();
void ModelSleep();
}
#pragma GCC visibility pop
