#include "tests/sm100/model/tma.h"

#include <cstring>

#include "tests/sm100/model/layouts.h"

namespace model {
namespace {

struct Map {
  const char* data;
  int rank, bits, width;  // Of an element, and in bytes of a box's row in shared memory.
  uint64_t extents[3] = {1, 1, 1}, strides[2] = {};
  uint32_t box_cols, box_rows;
};

// Refuses what cuda.h says that the driver does, and what is not modelled.
CUresult Encode(CUtensorMap* out, CUtensorMapDataType type, cuuint32_t rank, void* data,
                const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* box,
                const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  const bool pads = type == CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B;
  const int bits = pads ? 4 : type == CU_TENSOR_MAP_DATA_TYPE_UINT16 ? 16 : 8;
  const int alignment = pads ? 32 : 16;
  Map map{static_cast<const char*>(data), int(rank), bits, int(box[0]) * (bits == 16 ? 2 : 1)};
  map.box_cols = box[0], map.box_rows = box[1];
  bool valid = reinterpret_cast<uintptr_t>(data) % alignment == 0 && map.width == 16 << swizzle;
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

}  // namespace

void LoadBox(const CUtensorMap& opaque, int rank, int layer, int row, int col, void* shared,
             Barrier& barrier) {
  Map map;
  memcpy(static_cast<void*>(&map), &opaque, sizeof(map));
  Block& block = *Self().block;
  const uint32_t start = static_cast<char*>(shared) - block.shared,
                 bytes = map.box_rows * map.width;
  Require(map.rank == rank, "a load does not have its map's rank");
  Require(start % (8 * map.width) == 0, "a box does not start with its swizzling pattern");
  Require(map.bits == 4 ? col % 128 == 0 : col * map.bits % 128 == 0,
          "a box's column is misaligned");
  memset(block.At(start, bytes), 0xff, bytes);  // Whoever still reads it sees NaNs.
  block.copies.push_back([=, &block, &barrier] {
    const int row_bytes = map.box_cols * map.bits / 8;
    for (uint32_t i = 0; i < map.box_rows; ++i) {
      for (int byte = 0; byte < row_bytes; ++byte) {
        const uint64_t from = uint64_t(col) * map.bits / 8 + byte;
        const bool inside = from < map.extents[0] * map.bits / 8 && row + i < map.extents[1] &&
                            uint64_t(layer) < map.extents[2];
        const int to = map.bits == 4 ? E2M1Byte(2 * byte, true) : byte;
        block.shared[Swizzled(start + i * map.width + to, map.width)] =
            inside ? map.data[layer * map.strides[1] + (row + i) * map.strides[0] + from] : 0;
      }
    }
    barrier.CountBytes(map.box_rows * row_bytes);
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
