#include "engine/query/selection.hpp"

#include "engine/inverted/buffer_terms.hpp"
#include "engine/inverted/segment_terms.hpp"

namespace bitsieve {
namespace {

constexpr std::size_t words_per_block = max_block_rows / 64;

}  // namespace

Selection::Selection(const RowTable& rows, const Filter& filter) : rows_(rows), size_(rows.size()) {
  if (filter.is_match_all() || size_ == 0) return;
  masks_.resize(rows.get_block_limit());
  for (const auto& segment_blocks : rows.get_segments()) add_segment(*segment_blocks, filter);
  for (const auto& buffer : rows.get_buffers()) add_buffer(*buffer, filter);
  size_ = get_kernels().count_bits(reinterpret_cast<const std::uint64_t*>(masks_.data()),
                                   masks_.size() * words_per_block);
}

void Selection::add_segment(const SegmentBlocks& segment_blocks, const Filter& filter) {
  PositionBits bits(segment_blocks.block_numbers.size() * words_per_block);
  filter.mark_matches(
      segment_blocks.segment->indexes.get_index<SegmentTerms>(segment_blocks.segment->get_file()),
      bits);
  for (std::size_t ordinal = 0; ordinal < segment_blocks.block_numbers.size(); ++ordinal) {
    RowMask mask;
    std::copy_n(&bits[ordinal * words_per_block], words_per_block, mask.words.begin());
    mask &= rows_.get_block_by_number(segment_blocks.block_numbers[ordinal]).live_mask;
    masks_[segment_blocks.block_numbers[ordinal]] = mask;
  }
}

void Selection::add_buffer(const WriteBuffer& buffer, const Filter& filter) {
  // The buffer also lists rows that were written after `rows_` was published, which are skipped.
  std::vector<Location> locations = buffer.get_locations();
  const auto is_in_table = [&](Location location) {
    return rows_.get_block(location).file == &buffer.get_log().get_path();
  };
  locations.erase(std::partition_point(locations.begin(), locations.end(), is_in_table),
                  locations.end());

  auto& terms = buffer.indexes.get_index<BufferTerms>();
  terms.extend(locations.size(),
               [&](std::size_t index) { return rows_.read_row(locations[index]).read_metadata(); });
  PositionBits bits((locations.size() + 63) / 64);
  filter.mark_matches(terms, bits);
  for (std::size_t word = 0; word < bits.size(); ++word) {
    for (std::uint64_t remaining_bits = bits[word]; remaining_bits != 0;
         remaining_bits &= remaining_bits - 1) {
      const std::size_t position = 64 * word + std::countr_zero(remaining_bits);
      if (position >= locations.size()) return;
      const Location location = locations[position];
      if (!rows_.get_block(location).live_mask.test(to_index(location))) continue;
      masks_[get_block_number(location)].set(to_index(location));
    }
  }
}

}  // namespace bitsieve
