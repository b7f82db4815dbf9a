// One block's tensor memory, with the PTX ISA's rules for allocating it.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace model {

class Allocator {
 public:
  // Each takes the instruction's cta_group, and the warp that issues it.
  uint32_t Allocate(int ctas, int warp, uint32_t columns);
  void Relinquish(int ctas, int warp);
  void Free(int ctas, int warp, uint32_t address, uint32_t columns);

  // Every instruction that names a group.
  void NoteGroup(int ctas);
  void NoteClusterBarrier() { in_step_with_peer_ = true; }

  // `count` cells of a lane, which must lie in one allocation.
  uint32_t* Cells(uint32_t address, int count);

  bool empty() const { return allocations_.empty(); }

 private:
  void NoteCaller(int ctas, int warp);

  std::vector<uint32_t> cells_ = std::vector<uint32_t>(128 * 512, ~0u);
  std::map<uint32_t, uint32_t> allocations_;  // Their columns, by their first.
  uint32_t last_columns_ = 512;
  int ctas_ = 0, warp_ = -1;
  bool has_permit_ = true, in_step_with_peer_ = false;
};

}  // namespace model
