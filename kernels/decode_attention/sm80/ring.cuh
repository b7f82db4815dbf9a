// A warp's own ring of tiles in shared memory, so that the main loop has no barrier. Lane i looks
// up the key of token i of a tile, and lane 16 + i its value.
#pragma once

#include "kernels/decode_attention/sm80/work.cuh"
#include "kernels/device/latency.cuh"

namespace warpkiln::decode_attention {

template <int kDim>
class Ring {
 public:
  using Tile = sm80::Swizzled<2 * kDim>;
  static constexpr int kStages = MmaLayout::kStages;
  static constexpr int kValues = kTileTokens * 2 * kDim;  // From a stage's keys to its values.
  static constexpr int kStageBytes = 2 * kValues, kBytes = kStages * kStageBytes;

  __device__ Ring(const MmaParams& p, const Work& work)
      : op_(p.op), work_(work), pages_(p.layout.pages) {
    const Operands& op = p.op;
    const bool keys = work.lane < kTileTokens;
    first_row_ = keys ? op.k_cache.At(0, 0, work.kv_head) : op.v_cache.At(0, 0, work.kv_head);
    page_stride_ = keys ? op.k_cache.strides[0] : op.v_cache.strides[0];
    slot_stride_ = keys ? op.k_cache.strides[1] : op.v_cache.strides[1];
  }

  __device__ uint32_t Offset(uint32_t stage) const {
    return work_.warp * kBytes + stage * kStageBytes;
  }

  __device__ Token Find(const Span& span, uint32_t tile) const {
    return Token::Fetch(op_, work_.sequence, span, Position(span, tile));
  }

  // This lane's key or value, or null if the token does not exist.
  __device__ char* Row(const Token& token) const {
    return token.page.high == 0 && token.page.low < op_.pages
               ? first_row_ + token.page.low * page_stride_ + token.slot * slot_stride_
               : nullptr;
  }

  // The row that is to follow this lane's in a stage that has landed. `tile` is the next one there.
  __device__ char* NextRow(uint32_t stage, const Span& span, uint32_t tile) const {
    const uint32_t position = Position(span, tile);
    const uint2 page = *SharedAt<uint2>(PageOffset(stage));
    const Token token{nullptr, op_.page_size.Divide(position).remainder, {page.x, page.y}};
    return position < span.end ? Row(token) : nullptr;
  }

  // Makes one group of asynchronous copies, and returns a bit for each token that exists. The rows
  // of the others are zeros, as is that of a new token.
  __device__ uint32_t Fill(uint32_t stage, const Span& span, uint32_t tile, char* row) {
    uint32_t exist = 0;
    if (tile < span.tiles()) {
      exist = __ballot_sync(~0u, row != nullptr) & 0xffff;
      if (op_.k && Position(span, tile) + 1 == span.end) new_row_ = row, row = nullptr;
      const uint32_t wanted = __ballot_sync(~0u, row != nullptr) >> work_.lane / 8;
      const uint32_t chunk = work_.lane % 8, first = Tile::Offset(work_.lane / 8, chunk);
      const uint32_t to = SharedAddress(Offset(stage));
#pragma unroll
      for (int rows = 0; rows < 2 * kTileTokens; rows += 4) {
        const char* const from = RowOfLane(row, rows + work_.lane / 8) + 16 * chunk;
#pragma unroll
        for (int chunks = 0; chunks < kDim / 8; chunks += 8) {
          const uint32_t in_row = 8 * (chunk + chunks) < op_.dim ? wanted : 0;
          CopyOrZeroAsync(to + Tile::Move(first, rows % 8, chunks) + rows / 8 * 8 * 2 * kDim,
                          from + 16 * chunks, in_row & 1u << rows);
        }
      }
      CopyNextPage(stage, span, tile + kStages * work_.tile_step);
    }
    sm80::CommitCopies();
    return exist;
  }

  // Puts the new key and value into the last tile, which has landed, and into the cache.
  // `offset_of(i, chunk)` tells where they are.
  template <class OffsetOf>
  __device__ void Append(uint32_t stage, const Span& span, OffsetOf offset_of) const {
    const uint32_t token = (span.end - 1 - span.begin) % kTileTokens, chunk = work_.lane;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      char* const to = RowOfLane(new_row_, i * kTileTokens + token);
      if (!to || 8 * chunk >= op_.dim) continue;
      const Packet packet = *SharedAt<Packet>(offset_of(i, chunk));
      *SharedAt<Packet>(Offset(stage) + i * kValues + Tile::Offset(token, chunk)) = packet;
      __builtin_assume(__isGlobal(to));
      if (work_.stores_token) reinterpret_cast<Packet*>(to)[chunk] = packet;
    }
    __syncwarp();
  }

 private:
  __device__ uint32_t PageOffset(uint32_t stage) const {
    return pages_ + ((work_.warp * kStages + stage) * kTileTokens + work_.lane % kTileTokens) * 8;
  }

  // The pages travel with the tile before. An ordinary load would queue behind the copies in
  // flight, and so cost each step a trip to DRAM. Lanes i and 16 + i take the halves of an index.
  __device__ void CopyNextPage(uint32_t stage, const Span& span, uint32_t tile) const {
    const uint32_t position = Position(span, tile), byte = work_.lane / kTileTokens * 4;
    if (position >= span.end) return;
    const char* const entry =
        op_.block_table.At(work_.sequence, op_.page_size.Divide(position).quotient);
    const bool exists = byte == 0 || op_.block_table.dtype == DType::kInt64;
    sm80::CopyPartAsync<4>(SharedAddress(PageOffset(stage) + byte), entry + (exists ? byte : 0),
                           exists ? 4 : 0);
  }

  static __device__ char* RowOfLane(char* row, uint32_t lane) {
    return reinterpret_cast<char*>(__shfl_sync(~0u, reinterpret_cast<uintptr_t>(row), lane));
  }

  __device__ uint32_t Position(const Span& span, uint32_t tile) const {
    return span.begin + tile * kTileTokens + work_.lane % kTileTokens;
  }

  const Operands& op_;
  const Work& work_;
  uint32_t pages_;
  char* first_row_;
  int64_t page_stride_, slot_stride_;
  char* new_row_ = nullptr;
};

}  // namespace warpkiln::decode_attention
