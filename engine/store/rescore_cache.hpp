#pragma once

#include <cstdint>
#include <mutex>
#include <vector>

#include "engine/base/page_vector.hpp"

namespace bitsieve {

/// A cache of the most frequently read rescore vectors. The page cache keeps whole pages, which mix
/// hot and cold rows, so the same memory gives a higher hit rate here.
///
/// Any number of threads may use it. A key must always identify the same bytes.
class RescoreCache {
 public:
  /// Memory is allocated as rows are read, up to `budget_bytes`.
  RescoreCache(std::size_t budget_bytes, std::size_t row_bytes);

  /// Returns the memory that is currently allocated.
  std::size_t get_memory_bytes() const;

  bool contains(std::uint64_t key);

  /// Copies the row with `key` to `out`. `stored_row` is read only on a cache miss.
  void read(std::uint64_t key, const std::byte* stored_row, std::byte* out);

 private:
  static constexpr std::uint32_t no_entry = ~std::uint32_t{0};

  struct Entry {
    std::uint64_t key;
    /// The index of the next entry in the same bucket.
    std::uint32_t next;
    std::uint8_t usage_count;
  };

  /// A chained hash table with CLOCK eviction. A hit increments the row's `usage_count`. Once the
  /// shard is full, a miss decrements the count of the row at `clock_hand`, or replaces that row if
  /// its count is 0. A row therefore stays while it is read more than once per revolution of the
  /// hand, and a scan of cold rows evicts few hot ones.
  struct Shard {
    mutable std::mutex mutex;
    /// The index of each bucket's first entry. There is a bucket for each allocated entry.
    PageVector<std::uint32_t> buckets;
    PageVector<Entry> entries;
    /// Parallel to `entries`.
    PageVector<std::byte> rows;
    std::uint32_t clock_hand = 0;

    std::uint32_t& get_bucket(std::uint64_t key);
    std::uint32_t find_entry(std::uint64_t key);
    void link_entry(std::uint32_t index);
    void unlink_entry(std::uint32_t index);
  };

  Shard& get_shard(std::uint64_t key);
  void grow_shard(Shard& shard) const;
  void admit_row(Shard& shard, std::uint64_t key, const std::byte* row) const;

  std::size_t row_bytes_;
  std::vector<Shard> shards_;
  std::size_t max_shard_rows_;
};

}  // namespace bitsieve
