#include "tests/amd/model/wave.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "tests/amd/model/matrix_unit.h"

namespace model {
namespace {

template <class Arguments>
const Arguments& OfFirstActive(std::span<void* const> lanes) {
  return *static_cast<Arguments*>(*std::ranges::find_if(lanes, std::identity{}));
}

void PermuteAll(std::span<void* const> lanes) {
  for (void* lane : lanes) {
    if (!lane) continue;
    Permute& self = *static_cast<Permute*>(lane);
    const auto* source = static_cast<Permute*>(lanes[unsigned(self.address) / 4 % lanes.size()]);
    Require(source, "a lane reads from one that is not active");
    self.result = source->value;
  }
}

// The low 32 bits count down: first the arrivals, in 29 bits, and by a borrow the phase.
long ArriveAt(long* barrier, long count) {
  constexpr uint32_t kArrivals = (1u << 29) - 1;
  const long old = *barrier;
  uint32_t low = uint32_t(old) - count;
  if ((old & kArrivals) < count) low = (low & ~kArrivals) | old >> 32;
  *barrier = (old >> 32 << 32) | low;
  return old;
}

}  // namespace

void Wave::Execute(Instruction instruction, std::span<void* const> lanes) {
  switch (instruction) {
    case Instruction::kPermute:
      return PermuteAll(lanes);
    case Instruction::kMultiply:
      Require(std::ranges::all_of(lanes, std::identity{}), "a matrix instruction lacks a lane");
      return MultiplyAll(lanes);
    case Instruction::kTensorCopy: {
      const TensorCopy& copy = OfFirstActive<TensorCopy>(lanes);
      for (void* lane : lanes) {
        Require(!lane || *static_cast<TensorCopy*>(lane) == copy, "lanes' descriptors differ");
      }
      return StartTensorCopy(copy);
    }
    case Instruction::kAsyncCopy:
      return StartAsyncCopies(lanes);
    case Instruction::kWait: {
      const Wait& wait = OfFirstActive<Wait>(lanes);
      return Land(wait.counter, wait.pending);
    }
    case Instruction::kArrive:
      return ArriveAll(lanes);
  }
}

bool Wave::LandSignallingCopy() {
  for (const Counter counter : {kTensorCounter, kAsyncCounter}) {
    const auto found = std::ranges::find(pending_[counter], true, &Pending::signals);
    if (found == pending_[counter].end()) continue;
    Land(counter, pending_[counter].end() - found - 1);
    return true;
  }
  return false;
}

void Wave::StartTensorCopy(const TensorCopy& copy) {
  const auto field = [&](int first, int bits) {
    uint64_t value = 0;
    for (int i = 0; i < bits; ++i) {
      value |= uint64_t{copy.words[(first + i) / 32] >> (first + i) % 32 & 1} << i;
    }
    return value;
  };
  constexpr int kShape = 128;
  Require(field(0, 32) == 1 && field(126, 2) == 2, "a tensor descriptor is not valid");
  char* const global = reinterpret_cast<char*>(field(64, 57));
  const size_t size = 1 << field(kShape + 16, 2);
  const size_t interval = 8 << field(kShape + 22, 3);
  // Triton widens a padded store's box by its padding, so a store must ignore these fields.
  const size_t pad = (!copy.stores && field(kShape + 20, 1)) * 4 * (field(kShape + 25, 7) + 1);
  const size_t row_bytes = size * field(kShape + 48, 32), rows = field(kShape + 80, 32);
  const size_t box_bytes = size * field(kShape + 112, 16), box_rows = field(kShape + 128, 16);
  const size_t stride = size * field(kShape + 160, 48);
  Require(!pad || interval == box_bytes, "the model pads only after whole rows");
  const size_t pitch = box_bytes + pad;
  char* const lds = InLds(field(32, 32), box_rows * pitch - pad);
  long* const barrier = field(kShape + 18, 1)
                            ? reinterpret_cast<long*>(InLds(8 * field(kShape + 32, 16), 8))
                            : nullptr;
  const size_t inside_rows = std::min(rows, box_rows),
               inside_bytes = std::min(row_bytes, box_bytes);
  const auto fill = [=](int byte) {
    for (size_t row = 0; row < box_rows; ++row) std::memset(lds + row * pitch, byte, box_bytes);
  };

  std::function<void()> move;
  if (copy.stores) {
    move = [=, before = std::vector<char>(lds, lds + box_rows * pitch)] {
      for (size_t row = 0; row < inside_rows; ++row) {
        for (size_t i = 0, at = row * pitch; i < inside_bytes; ++i, ++at) {
          global[row * stride + i] = lds[at] == before[at] ? lds[at] : char(kPoison);
        }
      }
    };
  } else {
    fill(kPoison);
    move = [=] {
      fill(0);
      for (size_t row = 0; row < inside_rows; ++row) {
        std::copy_n(global + row * stride, inside_bytes, lds + row * pitch);
      }
    };
  }
  const auto land = [=] {
    move();
    if (barrier) ArriveAt(barrier, 1);
  };
  pending_[kTensorCounter].push_back({land, barrier != nullptr});
}

void Wave::StartAsyncCopies(std::span<void* const> lanes) {
  std::vector<AsyncCopy> copies;
  for (void* lane : lanes) {
    if (!lane) continue;
    const AsyncCopy& copy = copies.emplace_back(*static_cast<AsyncCopy*>(lane));
    Require((uintptr_t(copy.from) | uintptr_t(copy.to)) % copy.bytes == 0, "a copy is misaligned");
    std::memset(copy.to, kPoison, copy.bytes);
  }
  pending_[kAsyncCounter].push_back({[copies] {
    for (const AsyncCopy& copy : copies) std::memcpy(copy.to, copy.from, copy.bytes);
  }});
}

void Wave::ArriveAll(std::span<void* const> lanes) {
  std::vector<long*> later;
  for (void* lane : lanes) {
    if (!lane) continue;
    Arrive& arrive = *static_cast<Arrive*>(lane);
    if (arrive.after_async_copies) {
      later.push_back(arrive.barrier);
    } else {
      arrive.result = ArriveAt(arrive.barrier, arrive.count);
    }
  }
  if (later.empty()) return;
  const auto land = [later] {
    for (long* barrier : later) ArriveAt(barrier, 1);
  };
  pending_[kAsyncCounter].push_back({land, true});
}

void Wave::Land(Counter counter, size_t pending) {
  for (auto& queue = pending_[counter]; queue.size() > pending; queue.pop_front()) {
    queue.front().land();
  }
}

char* Wave::InLds(uint32_t address, size_t bytes) const {
  const size_t offset = address % (1 << 19);
  Require(offset + bytes <= lds_.size(), "a tensor copy leaves the launch's dynamic LDS");
  return lds_.data() + offset;
}

}  // namespace model
