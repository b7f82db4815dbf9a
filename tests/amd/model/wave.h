// The instructions that the lanes of a wave execute together.
#pragma once

#include <deque>
#include <functional>
#include <span>
#include <stdexcept>

#include "tests/amd/model/machine.h"

namespace model {

inline constexpr int kPoison = 0xff;  // A NaN in every format that has one.

inline void Require(bool condition, const char* fault) {
  if (!condition) throw std::runtime_error(fault);
}

class Wave {
 public:
  // `lds` starts at a multiple of 2^19, so that the low bits of a pointer are an LDS address.
  explicit Wave(std::span<char> lds) : lds_(lds) {}

  // `lanes` has each lane's arguments, or null for one that is not active.
  void Execute(Instruction instruction, std::span<void* const> lanes);

  // Lands copies up to the first that signals a barrier. False if none does.
  bool LandSignallingCopy();

 private:
  struct Pending {
    std::function<void()> land;
    bool signals = false;
  };

  void StartTensorCopy(const TensorCopy& copy);
  void StartAsyncCopies(std::span<void* const> lanes);
  void ArriveAll(std::span<void* const> lanes);
  void Land(Counter counter, size_t pending);
  char* InLds(uint32_t address, size_t bytes) const;

  std::span<char> lds_;
  std::deque<Pending> pending_[2];
};

}  // namespace model
