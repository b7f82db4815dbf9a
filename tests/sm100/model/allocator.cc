#include "tests/sm100/model/allocator.h"

#include <algorithm>
#include <bit>

#include "tests/sm100/model/machine.h"

namespace model {

uint32_t Allocator::Allocate(int ctas, int warp, uint32_t columns) {
  NoteCaller(ctas, warp);
  Require(ctas == 1 || in_step_with_peer_, "a pair allocated before both blocks were known to run");
  Require(has_permit_, "a block allocated after it had relinquished its permit");
  Require(std::has_single_bit(columns) && columns >= 32 && columns <= 512,
          "the columns are not a power of two from 32 to 512");
  Require(columns <= last_columns_, "an allocation is larger than the one before");
  last_columns_ = columns;
  // From the top, so that code which takes the address to be 0 fails.
  for (int first = 512 - columns; first >= 0; first -= columns) {
    const auto overlaps = [&](auto other) {
      return other.first < first + columns && uint32_t(first) < other.first + other.second;
    };
    if (std::ranges::any_of(allocations_, overlaps)) continue;
    allocations_[first] = columns;
    return first;
  }
  Require(false, "hang: a block waits for columns that it holds itself");
  return 0;
}

void Allocator::Relinquish(int ctas, int warp) {
  NoteCaller(ctas, warp);
  has_permit_ = false;
}

void Allocator::Free(int ctas, int warp, uint32_t address, uint32_t columns) {
  NoteCaller(ctas, warp);
  Require(allocations_.contains(address), "a block freed what is no allocation");
  Require(allocations_[address] == columns, "a block freed other columns than it allocated");
  Require(ctas == 1 || in_step_with_peer_, "a pair freed with no barrier after its last access");
  allocations_.erase(address);
}

void Allocator::NoteGroup(int ctas) {
  Require(ctas_ == 0 || ctas_ == ctas, "a kernel names both CTA groups");
  ctas_ = ctas;
}

void Allocator::NoteCaller(int ctas, int warp) {
  NoteGroup(ctas);
  Require(warp_ < 0 || warp_ == warp, "two warps of a block manage its tensor memory");
  warp_ = warp;
}

uint32_t* Allocator::Cells(uint32_t address, int count) {
  const uint32_t lane = address >> 16, column = address & 0xffff;
  const auto holds = [&](auto one) {
    return one.first <= column && column + count <= one.first + one.second;
  };
  Require(lane < 128 && std::ranges::any_of(allocations_, holds),
          "an access is outside the allocated tensor memory");
  in_step_with_peer_ = false;
  return &cells_[lane * 512 + column];
}

}  // namespace model
