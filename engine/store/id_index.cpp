#include "engine/store/id_index.hpp"

#include <algorithm>
#include <ranges>

#include "engine/base/checksum.hpp"

namespace bitsieve {
namespace {

/// The number of entries that fit in three 4 KiB pages after LMDB's header.
constexpr std::size_t entries_per_page = 1022;
constexpr std::size_t keys_per_word = 8 / id_filter_bytes_per_row;

/// The Bloom filter bits of a key. All four are in one word, so a lookup reads one cache line.
struct BloomFilterBits {
  BloomFilterBits(RowKey key, std::size_t word_count) {
    const std::uint64_t hash = mix_hash(key);
    word_index = (hash >> 32) * word_count >> 32;
    for (unsigned shift = 0; shift < 24; shift += 6)
      mask |= std::uint64_t{1} << (hash >> shift & 63);
  }

  std::size_t word_index;
  std::uint64_t mask = 0;
};

}  // namespace

void write_id_index(std::vector<IdEntry> entries, LmdbWriter& out) {
  std::sort(entries.begin(), entries.end(),
            [](const IdEntry& left, const IdEntry& right) { return left.key < right.key; });
  for (const auto page : std::views::chunk(entries, entries_per_page)) {
    out.append(SegmentSection::ids, value_to_bytes(RowKey{page.back().key}), to_bytes(page));
  }
  std::vector<std::uint64_t> filter(entries.size() / keys_per_word + 1);
  for (const IdEntry& entry : entries) {
    const BloomFilterBits key_bits(entry.key, filter.size());
    filter[key_bits.word_index] |= key_bits.mask;
  }
  out.append(SegmentSection::id_filter, value_to_bytes(RowKey{entries.front().key}),
             to_bytes(filter));
}

IdIndex::IdIndex(const LmdbFile& file) : file_(file) {
  for (const auto& page : file.get_values(SegmentSection::ids)) {
    last_keys_.push_back(ByteReader(page.get_label(), file.get_path()).read_value<RowKey>());
  }
  const auto& filters = file.get_values(SegmentSection::id_filter);
  if (last_keys_.empty() || filters.size() != 1 || filters[0].get_unverified_bytes().size() < 8) {
    throw_corruption(file.get_path(), "its id index is missing");
  }
  filter_ = &filters[0];
  min_key_ = ByteReader(filter_->get_label(), file.get_path()).read_value<RowKey>();
}

void IdIndex::find(RowKey key, std::vector<Position>& out) const {
  if (key < min_key_ || key > last_keys_.back()) return;
  const auto filter = view_as<std::uint64_t>(file_.read(*filter_));
  const BloomFilterBits key_bits(key, filter.size());
  if ((filter[key_bits.word_index] & key_bits.mask) != key_bits.mask) return;

  for (auto last_key = std::lower_bound(last_keys_.begin(), last_keys_.end(), key);
       last_key != last_keys_.end(); ++last_key) {
    const auto page = view_as<IdEntry>(
        file_.read(file_.get_values(SegmentSection::ids)[last_key - last_keys_.begin()]));
    auto entry = std::partition_point(page.begin(), page.end(),
                                      [key](const IdEntry& other) { return other.key < key; });
    for (; entry != page.end() && entry->key == key; ++entry)
      out.push_back(Position{entry->position});
    if (*last_key != key) return;
  }
}

}  // namespace bitsieve
