#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <utility>

#include "engine/store/lmdb_file.hpp"

namespace bitsieve {

/// The in-memory part of a secondary index over one segment or write buffer.
class AttachedIndex {
 public:
  virtual ~AttachedIndex() = default;
  virtual std::size_t get_memory_bytes() const = 0;
};

/// Owns the secondary indexes of a segment or write buffer without depending on their types. There
/// is at most one for each segment section. Thread-safe.
class AttachedIndexes {
 public:
  AttachedIndexes() = default;
  AttachedIndexes(const AttachedIndexes&) = delete;
  AttachedIndexes& operator=(const AttachedIndexes&) = delete;
  ~AttachedIndexes() {
    for (const auto& entry : indexes_) delete entry.load();
  }

  /// Returns the index for `Index::section`, constructing it from `args` on first use.
  template <typename Index, typename... Args>
  Index& get_index(const Args&... args) const {
    auto& entry = indexes_[std::to_underlying(Index::section)];
    AttachedIndex* index = entry.load();
    if (index == nullptr) {
      auto new_index = std::make_unique<Index>(args...);
      if (entry.compare_exchange_strong(index, new_index.get())) return *new_index.release();
    }
    return static_cast<Index&>(*index);
  }

  std::size_t get_memory_bytes() const {
    std::size_t bytes = 0;
    for (const auto& entry : indexes_) {
      if (const AttachedIndex* index = entry.load()) bytes += index->get_memory_bytes();
    }
    return bytes;
  }

 private:
  mutable std::array<std::atomic<AttachedIndex*>, segment_section_limit> indexes_{};
};

}  // namespace bitsieve
