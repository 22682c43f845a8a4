#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/base/page_vector.hpp"
#include "engine/store/attached_indexes.hpp"
#include "engine/store/block.hpp"
#include "engine/store/location.hpp"
#include "engine/store/text_registry.hpp"
#include "wal/format.hpp"

namespace bitsieve {

/// The rows of one log, until a checkpoint moves them to a segment. They are read from a mapping
/// of the log itself, so a batch of any size costs no copy, and reader processes share them.
///
/// It is append-only, and all RowTables that include the log share it. One thread may call `add`
/// while any number call `find`.
class WriteBuffer {
 public:
  WriteBuffer(std::unique_ptr<File> log, std::uint64_t number)
      : log_(std::move(log)), number_(number) {}

  const File& get_log() const { return *log_; }
  std::uint64_t get_number() const { return number_; }

  /// Maps a committed `record`. The bytes remain valid for the lifetime of the buffer.
  Bytes map(wal::Extent record);

  void add(std::span<const RowKey> keys, std::size_t block_number);

  /// Returns the locations of all rows, in write order.
  std::vector<Location> get_locations() const;

  /// Returns the size of the id index and the attached indexes. The rows themselves are in the page
  /// cache.
  std::size_t get_memory_bytes() const;

  /// Calls `visit(location)` for the rows with this key, newest first, until it returns true.
  template <typename Visit>
  void find(RowKey key, Visit visit) const {
    const std::lock_guard lock(mutex_);
    if (buckets_.empty()) return;
    for (std::uint32_t entry_number = buckets_[find_bucket(key)]; entry_number != 0;
         entry_number = entries_[entry_number - 1].older_entry_number) {
      if (visit(entries_[entry_number - 1].location)) return;
    }
  }

 private:
  struct Entry {
    RowKey key;
    Location location;
    /// The previous entry with the same key, as an index into `entries_` plus one, or 0 if there is
    /// none.
    std::uint32_t older_entry_number;
  };

  /// Returns the index in `buckets_` of `key`, or else of the empty bucket where it belongs.
  std::size_t find_bucket(RowKey key) const;
  void reserve_buckets(std::size_t entry_count);
  /// Returns whether the log is now shorter than the records that were mapped.
  bool is_truncated() const noexcept;

  std::unique_ptr<File> log_;
  std::uint64_t number_;
  /// The mapped windows of the log, keyed by offset and size.
  std::map<std::pair<std::uint64_t, std::size_t>, Mapping> windows_;
  std::uint64_t mapped_end_ = 0;

  mutable std::mutex mutex_;
  /// A hash table with linear probing. A bucket holds the index in `entries_` of a key's newest
  /// entry plus one, or 0 if it is empty.
  PageVector<std::uint32_t> buckets_;
  PageVector<Entry> entries_;

 public:
  AttachedIndexes indexes;
  /// Declared last, so that it is destroyed while the rows are still mapped.
  TextRegistry text_registry{log_->get_path(), [this] { return is_truncated(); }};
};

}  // namespace bitsieve
