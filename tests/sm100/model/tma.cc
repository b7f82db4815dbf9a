#include "tests/sm100/model/tma.h"

#include <bit>
#include <cstring>

#include "tests/sm100/model/layouts.h"

namespace model {
namespace {

struct Map {
  char* data;
  int rank, bits, width;  // Of an element, and in bytes of a box's row in shared memory.
  uint64_t extents[3] = {1, 1, 1}, strides[2] = {};
  uint32_t box_cols, box_rows;
  int pattern;  // The bytes of a row that are swizzled together: 16 if none are.

  int row_bytes() const { return box_cols * bits / 8; }  // Without padding.
  int shared_bytes() const { return box_rows * width; }

  // Calls body(address in shared memory, byte of the tensor or null) for each byte of a box. A row
  // of the tensor counts as a multiple of `grain` bytes.
  void ForEachByte(Corner at, uint32_t start, int grain, auto body) const {
    const uint64_t end = (extents[0] * bits / 8 + grain - 1) / grain * grain;
    for (uint32_t i = 0; i < box_rows; ++i) {
      for (int byte = 0; byte < row_bytes(); ++byte) {
        const uint64_t col = uint64_t(at.col) * bits / 8 + byte, row = at.row + i;
        const bool inside = col < end && row < extents[1] && uint64_t(at.layer) < extents[2];
        const int offset = bits == 4 ? E2M1Byte(2 * byte, true) : byte;
        body(Swizzled(start + i * width + offset, pattern),
             inside ? data + at.layer * strides[1] + row * strides[0] + col : nullptr);
      }
    }
  }
};

// Refuses what cuda.h says that the driver does, and what is not modelled.
CUresult Encode(CUtensorMap* out, CUtensorMapDataType type, cuuint32_t rank, void* data,
                const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* box,
                const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  const bool pads = type == CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B;
  const int bits = pads                                     ? 4
                   : type == CU_TENSOR_MAP_DATA_TYPE_UINT16 ? 16
                   : type == CU_TENSOR_MAP_DATA_TYPE_UINT32 ? 32
                                                            : 8;
  const int alignment = pads ? 32 : 16;
  Map map{static_cast<char*>(data), int(rank), bits, int(box[0]) * std::max(bits / 8, 1)};
  map.box_cols = box[0], map.box_rows = box[1], map.pattern = 16 << swizzle;
  bool valid = reinterpret_cast<uintptr_t>(data) % alignment == 0 &&
               (swizzle ? map.width == map.pattern : map.width % 16 == 0);
  for (cuuint32_t i = 0; i < rank; ++i) {
    map.extents[i] = extents[i];
    valid &= extents[i] > 0 && box[i] > 0 && box[i] <= 256;
    if (i > 0) valid &= (map.strides[i - 1] = strides[i - 1]) % alignment == 0;
  }
  valid &= !pads || (extents[0] % 128 == 0 && box[0] == 128);
  static_assert(sizeof(map) <= sizeof(*out));
  memcpy(out, &map, sizeof(map));
  return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

Map Checked(const CUtensorMap& opaque, Corner corner, uint32_t start) {
  Map map;
  memcpy(static_cast<void*>(&map), &opaque, sizeof(map));
  Require(map.rank == corner.rank, "a copy does not have its map's rank");
  Require(start % (8 * map.pattern) == 0, "a box does not start with its swizzling pattern");
  Require(map.bits == 4 ? corner.col % 128 == 0 : corner.col * map.bits % 128 == 0,
          "a box's column is misaligned");
  return map;
}

void Load(const CUtensorMap& opaque, Corner corner, Block& block, uint32_t start,
          Barrier& barrier) {
  const Map map = Checked(opaque, corner, start);
  if (!Self().awaited_previous_kernel) traffic.early.insert(map.data);
  // Whoever still reads it sees NaNs.
  memset(block.At(start, map.shared_bytes()), 0xff, map.shared_bytes());
  block.copies.push_back([=, &block, &barrier] {
    map.ForEachByte(corner, start, 1,
                    [&](uint32_t to, const char* from) { block.shared[to] = from ? *from : 0; });
    barrier.CountBytes(map.box_rows * map.row_bytes());
  });
}

}  // namespace

void LoadBox(const CUtensorMap& map, Corner corner, void* shared, Barrier& barrier) {
  Block& block = *Self().block;
  Load(map, corner, block, static_cast<char*>(shared) - block.shared, barrier);
}

void LoadPairBox(const CUtensorMap& map, Corner corner, uint32_t to, uint32_t barrier,
                 uint16_t ranks) {
  const int owner = barrier >> 24;
  Require(owner / 2 == Self().block->rank / 2, "a load's barrier is outside its pair");
  traffic.multicasts += std::popcount(ranks) > 1;
  for (int rank = 0; ranks >> rank; ++rank) {
    if ((ranks >> rank & 1) == 0) continue;
    Load(map, corner, BlockOfRank(rank), to,
         BarrierAt(BlockOfRank(rank / 2 * 2 + owner % 2), barrier & 0xffffff));
  }
}

void StoreBox(const CUtensorMap& opaque, Corner corner, uint32_t from) {
  const Map map = Checked(opaque, corner, from);
  Thread& self = Self();
  Require(self.awaited_previous_kernel, "a store may overtake the previous kernel");
  ++traffic.stores;
  const int number = self.issued_boxes++;
  self.box_stores.insert(number);
  self.block->copies.push_back([=, &self] {
    const char* const box = self.block->At(from, map.shared_bytes());
    map.ForEachByte(corner, 0, 16, [&](uint32_t offset, char* to) {
      if (to) *to = box[offset];
    });
    self.box_stores.erase(number);
  });
}

void CommitStores() { Self().committed_boxes = Self().issued_boxes; }

void AwaitStoreReads() {
  WaitUntil("its stores", [&self = Self()] {
    return self.box_stores.empty() || *self.box_stores.begin() >= self.committed_boxes;
  });
}

}  // namespace model

namespace warpkiln {

// In place of the runtime's, so that the real code builds the maps.
void* DriverFunction(const char*) {
  const decltype(&cuTensorMapEncodeTiled) encode = model::Encode;
  return reinterpret_cast<void*>(encode);
}

}  // namespace warpkiln
