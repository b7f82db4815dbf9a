// Matrices in registers, for AMD's 16 x 16 matrix instructions. A layout is a function from a lane
// and one of its values to a place in the matrix, and is part of the type, so that operands which
// do not belong together do not compile.
#pragma once

#include <cstdint>

namespace warpkiln::amd {

// The first three have the numbers by which the scaled instructions know them.
enum class Format {
  kE4M3 = 0,
  kE5M2 = 1,
  kE2M1 = 4,
  kFloat16,
  kBFloat16,
  kE8M0,
  kInt8,
  kUInt8,
  kFloat32
};

constexpr int BitsOf(Format format) {
  if (format == Format::kFloat16 || format == Format::kBFloat16) return 16;
  if (format == Format::kFloat32) return 32;
  return format == Format::kE2M1 ? 4 : 8;
}

constexpr bool IsMx(Format format) { return format <= Format::kE2M1; }
constexpr bool IsFp8(Format format) { return format <= Format::kE5M2; }
constexpr bool IsInteger(Format format) {
  return format == Format::kInt8 || format == Format::kUInt8;
}

template <class T, int N>
using Registers = T __attribute__((ext_vector_type(N)));

// In an operand, `col` counts along K, and `row` along M for A and along N for B.
struct Position {
  int row, col;
};

inline constexpr int kSide = 16;  // Of one instruction's result.

// 16 rows of kDepth values. Each set of 16 lanes takes a run of kRun values in its turn. Values
// fill a lane's registers from the low bits up, so that e2m1 is packed as it is in memory.
template <Format kFormatValue, int kLanesValue, int kDepthValue, int kRunValue>
struct OperandLayout {
  static constexpr Format kFormat = kFormatValue;
  static constexpr int kLanes = kLanesValue, kDepth = kDepthValue, kRun = kRunValue;
  static constexpr int kValues = kSide * kDepth / kLanes;  // Of each lane.

  static constexpr Position At(int lane, int value) {
    const int turn = value / kRun * (kLanes / kSide) + lane / kSide;
    return {lane % kSide, turn * kRun + value % kRun};
  }
};

// The e8m0 scales of 16 rows of 128 values: four for each row, of which a lane holds kRun.
template <int kLanesValue, int kRunValue>
struct ScaleLayout {
  static constexpr Format kFormat = Format::kE8M0;
  static constexpr int kLanes = kLanesValue, kDepth = 4, kRun = kRunValue, kValues = kRun;

  static constexpr Position At(int lane, int value) {
    return {lane % kSide, (lane / kSide * kRun + value) % kDepth};
  }
};

enum class Side { kA, kB };

// A result of kRows x kCols, dealt in parts of 16 x 16 to a grid of waves, which repeats. A wave
// takes kTilesM x kTilesN neighbouring parts at a time.
template <int kLanesValue, int kRows, int kCols, int kWavesM = 1, int kWavesN = 1, int kTilesM = 1,
          int kTilesN = 1>
  requires(kRows > 0 && kCols > 0 && kRows % (kSide * kWavesM * kTilesM) == 0 &&
           kCols % (kSide * kWavesN * kTilesN) == 0 && kLanesValue * kWavesM * kWavesN <= 1024)
struct Tiling {
  static constexpr int kLanes = kLanesValue, kThreads = kLanes * kWavesM * kWavesN;

  // How many parts a wave has along M, or along N.
  static constexpr int Parts(Side side) {
    return (side == Side::kA ? kRows / kWavesM : kCols / kWavesN) / kSide;
  }

  static constexpr int Start(Side side, int thread, int part) {
    const int wave = thread / kLanes;
    const auto start = [part](int place, int waves, int tiles) {
      return kSide * ((part / tiles * waves + place) * tiles + part % tiles);
    };
    return side == Side::kA ? start(wave / kWavesN, kWavesM, kTilesM)
                            : start(wave % kWavesN, kWavesN, kTilesN);
  }
};

// One thread's share of A or B, or of its scales, for one instruction's depth.
template <class Tiling, Side kOperand, class LayoutType>
  requires(Tiling::kLanes == LayoutType::kLanes)
struct Operand {
  using Layout = LayoutType;
  static constexpr int kBits = BitsOf(Layout::kFormat);
  // gfx1250's scales need only 16 lanes, so two parts of the tiling share one part here. The last
  // of an odd number fills both halves of the wave.
  static constexpr int kSharing = Layout::kLanes * Layout::kValues / (kSide * Layout::kDepth);
  static constexpr int kParts = (Tiling::Parts(kOperand) + kSharing - 1) / kSharing;
  static constexpr int kWords = (Layout::kValues * kBits + 31) / 32;
  static constexpr int kRunBytes = Layout::kRun * kBits / 8;

  static constexpr Position At(int thread, int part, int value) {
    const Position inner = Layout::At(thread % Tiling::kLanes, value);
    const bool is_shared = (part + 1) * kSharing <= Tiling::Parts(kOperand);
    const int own = part * kSharing + (is_shared ? thread / kSide % kSharing : 0);
    return {Tiling::Start(kOperand, thread, own) + inner.row, inner.col};
  }

  // From rows that run along K and start `pitch` bytes apart, aligned to kRunBytes.
  static __device__ Operand Load(const void* rows, int pitch) {
    Operand operand{};
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
#pragma unroll
      for (int value = 0; value < Layout::kValues; value += Layout::kRun) {
        const auto [row, col] = At(threadIdx.x, part, value);
        const char* run = static_cast<const char*>(rows) + row * pitch + col * kBits / 8;
        __builtin_memcpy(reinterpret_cast<char*>(operand.words[part]) + value * kBits / 8,
                         __builtin_assume_aligned(run, kRunBytes), kRunBytes);
      }
    }
    return operand;
  }

  // Scales that are all 1.
  static __device__ Operand Unit()
    requires(Layout::kFormat == Format::kE8M0)
  {
    Operand operand;
    for (auto& part : operand.words) part[0] = 0x7f7f7f7f;
    return operand;
  }

  // A part as an instruction takes it, with zeros in any registers that its format leaves over.
  template <class T>
  __device__ T As(int part) const {
    T registers{};
    __builtin_memcpy(&registers, words[part], sizeof(words[part]));
    return registers;
  }

  uint32_t words[kParts][kWords];
};

// One thread's share of a result, which is int32_t for integer operands. It starts at zero.
template <class Tiling, class T = float>
struct Accumulator {
  static constexpr int kPartsM = Tiling::Parts(Side::kA), kPartsN = Tiling::Parts(Side::kB);
  static constexpr int kValues = kSide * kSide / Tiling::kLanes;
  using Part = Registers<T, kValues>;

  static constexpr Position At(int thread, int m, int n, int value) {
    const int lane = thread % Tiling::kLanes;
    return {Tiling::Start(Side::kA, thread, m) + lane / kSide * kValues + value,
            Tiling::Start(Side::kB, thread, n) + lane % kSide};
  }

  // Replaces each part by update(m, n, part).
  template <class Update>
  __device__ __forceinline__ void UpdateParts(Update update) {
#pragma unroll
    for (int m = 0; m < kPartsM; ++m) {
#pragma unroll
      for (int n = 0; n < kPartsN; ++n) parts[m][n] = update(m, n, parts[m][n]);
    }
  }

  // Calls visit(position, value) for each of this thread's values.
  template <class Visit>
  __device__ __forceinline__ void ForEach(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kPartsM * kPartsN * kValues; ++i) {
      const int m = i / kValues / kPartsN, n = i / kValues % kPartsN;
      visit(At(threadIdx.x, m, n, i % kValues), T(parts[m][n][i % kValues]));
    }
  }

  Part parts[kPartsM][kPartsN] = {};
};

}  // namespace warpkiln::amd
