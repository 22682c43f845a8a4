#include "engine/write/change_feed.hpp"

namespace bitsieve {
namespace {

/// Bounds the memory of a feed that is not read for days. Above this size, comparing every row is
/// cheaper than keeping the changes.
constexpr std::size_t max_feed_bytes = 32 << 20;

}  // namespace

void ChangeFeed::record_write(const RowTable& previous_table,
                              std::span<const RowId> removed_row_ids,
                              std::span<const RowId> added_row_ids) noexcept {
  try {
    const std::lock_guard lock(mutex_);
    if (changes_.is_incomplete) return;
    changes_.byte_count += removed_row_ids.size_bytes() + added_row_ids.size_bytes();
    for (std::size_t i = 0; i < removed_row_ids.size() && changes_.byte_count <= max_feed_bytes;
         ++i) {
      const Id& id = changes_.removed_ids.emplace_back(
          previous_table.read_id(previous_table.locate(removed_row_ids[i])));
      const auto* string_id = std::get_if<std::string>(&id);
      changes_.byte_count += sizeof id + (string_id != nullptr ? string_id->size() : 0);
    }
    if (changes_.byte_count <= max_feed_bytes) {
      for (const auto row_ids : {removed_row_ids, added_row_ids}) {
        changes_.row_ids.insert(changes_.row_ids.end(), row_ids.begin(), row_ids.end());
      }
      return;
    }
  } catch (const std::exception&) {
    // The write is already committed, so it must not fail, even if the id of a row that it replaced
    // is corrupt.
  }
  invalidate();
}

}  // namespace bitsieve
