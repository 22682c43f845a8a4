#include "engine/graph/chunked_array.hpp"

#include "engine/base/check.hpp"

namespace bitsieve {
namespace {

constexpr std::size_t max_chunk_count = (std::size_t{1} << 32) / ChunkedArray::items_per_chunk;
/// Chunks are allocated in multiples of this, which make whole huge pages of any multiple of 4
/// bytes per item.
constexpr std::size_t chunks_per_allocation = 8;
/// From this size on, an array also uses huge pages for its future items: the last, partly used
/// page then wastes at most 3%.
constexpr std::size_t min_large_array_bytes = 32 * huge_page_bytes;

}  // namespace

ChunkedArray::ChunkedArray(std::size_t item_bytes) : item_bytes_(item_bytes) {
  Mapping table = allocate_pages((max_chunk_count + chunks_per_allocation) * sizeof(std::byte*));
  chunks_ = reinterpret_cast<std::byte**>(table.bytes.data());
  owners_.push_back(std::move(table.owner));
}

void ChunkedArray::reserve(std::size_t count) {
  if (count <= chunk_count_ * items_per_chunk) return;
  BITSIEVE_CHECK(count <= max_chunk_count * items_per_chunk);
  const std::size_t new_count = count - chunk_count_ * items_per_chunk;
  const std::size_t allocated_count = round_up(new_count, chunks_per_allocation * items_per_chunk);
  const Mapping pages = allocate_pages(allocated_count * item_bytes_);
  owners_.push_back(pages.owner);
  advise_memory(
      count * item_bytes_ >= min_large_array_bytes
          ? pages.bytes
          : pages.bytes.first(new_count * item_bytes_ / huge_page_bytes * huge_page_bytes),
      Advice::huge_pages);
  for (std::size_t first = 0; first < allocated_count; first += items_per_chunk)
    chunks_[chunk_count_++] = &pages.bytes[first * item_bytes_];
}

void ChunkedArray::borrow_chunk(std::span<std::byte> items, std::shared_ptr<void> owner) {
  BITSIEVE_CHECK(items.size() == items_per_chunk * item_bytes_ && chunk_count_ < max_chunk_count);
  owners_.push_back(std::move(owner));
  chunks_[chunk_count_++] = items.data();
}

}  // namespace bitsieve
