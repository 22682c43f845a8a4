#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/store/block.hpp"
#include "engine/store/lmdb_file.hpp"

namespace bitsieve {

/// The position of a row in its segment: its block's ordinal times `max_block_rows`, plus its index
/// in the block.
using Position = std::uint32_t;

struct [[gnu::packed]] IdEntry {
  RowKey key;
  Position position;
};

/// The Bloom filter's size. A lookup of a string id tests the filter of every segment, and one test
/// in 200 is a false positive that reads a page.
inline constexpr std::size_t id_filter_bytes_per_row = 2;

/// Writes a segment's ids: sorted entries in pages, then a Bloom filter.
void write_id_index(std::vector<IdEntry> entries, LmdbWriter& out);

/// Finds the rows of one segment by key. A lookup of an absent key usually reads only the Bloom
/// filter.
class IdIndex {
 public:
  /// `file` must outlive the index.
  explicit IdIndex(const LmdbFile& file);

  /// Appends the positions of the rows with `key` to `out`. There are several only if string hashes
  /// collide.
  void find(RowKey key, std::vector<Position>& out) const;

  template <typename Visit>
  void for_each(Visit visit) const {
    for (const auto& page : file_.get_values(SegmentSection::ids)) {
      for (const IdEntry& entry : view_as<IdEntry>(file_.read(page))) visit(entry);
    }
  }

 private:
  const LmdbFile& file_;
  const LmdbFile::Value* filter_ = nullptr;
  RowKey min_key_ = 0;
  /// The last key of each page.
  std::vector<RowKey> last_keys_;
};

}  // namespace bitsieve
