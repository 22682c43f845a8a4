#pragma once

#include <list>
#include <mutex>
#include <string>
#include <unordered_map>

#include "bitsieve/hits.hpp"
#include "engine/snapshot/snapshot.hpp"

namespace bitsieve {

/// A thread-safe LRU cache of search results. All entries belong to one RowTable and one
/// Calibration, so a result is never stale.
class ResultCache {
 public:
  explicit ResultCache(std::size_t budget_bytes) : budget_bytes_(budget_bytes) {}

  bool is_enabled() const { return budget_bytes_ > 0; }

  static std::string make_key(std::span<const float> query, const SearchOptions& options);
  std::optional<Hits> find(const Snapshot& snapshot, const std::string& key);
  void add(const Snapshot& snapshot, std::string key, const Hits& hits);

 private:
  struct Entry {
    std::string key;
    Hits hits;
    std::size_t bytes;
  };

  bool is_valid_for(const Snapshot& snapshot) const;

  std::size_t budget_bytes_;
  std::mutex mutex_;
  std::weak_ptr<const RowTable> rows_;
  std::weak_ptr<const Calibration> calibration_;
  /// Ordered from most to least recently used.
  std::list<Entry> entries_;
  std::unordered_map<std::string_view, std::list<Entry>::iterator> entry_by_key_;
  std::size_t used_bytes_ = 0;
};

}  // namespace bitsieve
