#pragma once

#include <array>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace bitsieve {

class LazyTexts;

/// Tracks the LazyTexts that refer to one mapped file. Its destructor makes those that are still
/// alive copy their rows, so it must be the last data member of the owner of the mapping.
///
/// Any number of threads may add to it.
class TextRegistry {
 public:
  /// `file` is the object that `Block::file` points to in the blocks of the mapping.
  /// `is_truncated` returns whether another program has truncated the mapped file, which would
  /// make a read raise SIGBUS.
  TextRegistry(const std::filesystem::path& file, std::function<bool()> is_truncated)
      : file_(&file), is_truncated_(std::move(is_truncated)) {}
  TextRegistry(const TextRegistry&) = delete;
  TextRegistry& operator=(const TextRegistry&) = delete;
  ~TextRegistry();

  void add_texts(std::weak_ptr<LazyTexts> texts) const;

 private:
  /// Each thread uses one shard, so concurrent searches rarely contend for a mutex.
  struct Shard {
    std::mutex mutex;
    std::vector<std::weak_ptr<LazyTexts>> entries;
    /// Expired entries are erased when `entries` reaches this size.
    std::size_t prune_size = 0;
    /// Keeps the fields of adjacent shards on different cache lines.
    std::array<std::byte, 64> padding{};
  };

  const std::filesystem::path* file_;
  std::function<bool()> is_truncated_;
  mutable std::array<Shard, 16> shards_;
};

}  // namespace bitsieve
