#include "engine/store/rescore_cache.hpp"

#include <algorithm>
#include <utility>

#include "engine/base/checksum.hpp"

namespace bitsieve {
namespace {

constexpr std::uint8_t max_usage_count = 31;
constexpr std::size_t max_shard_count = 256;
constexpr std::size_t min_shard_rows = 256;

}  // namespace

RescoreCache::RescoreCache(std::size_t budget_bytes, std::size_t row_bytes)
    : row_bytes_(row_bytes),
      shards_(
          std::clamp<std::size_t>(budget_bytes / row_bytes / min_shard_rows, 1, max_shard_count)) {
  const std::size_t shard_bytes = std::max(budget_bytes / shards_.size(), sizeof(Shard));
  max_shard_rows_ = std::clamp<std::size_t>(
      (shard_bytes - sizeof(Shard)) / (row_bytes + sizeof(Entry) + sizeof(std::uint32_t)), 1,
      no_entry);
}

std::uint32_t& RescoreCache::Shard::get_bucket(std::uint64_t key) {
  return buckets[(mix_hash(key) >> 32) * buckets.size() >> 32];
}

std::uint32_t RescoreCache::Shard::find_entry(std::uint64_t key) {
  std::uint32_t index = buckets.empty() ? no_entry : get_bucket(key);
  while (index != no_entry && entries[index].key != key) index = entries[index].next;
  return index;
}

void RescoreCache::Shard::link_entry(std::uint32_t index) {
  entries[index].next = std::exchange(get_bucket(entries[index].key), index);
}

void RescoreCache::Shard::unlink_entry(std::uint32_t index) {
  std::uint32_t* link = &get_bucket(entries[index].key);
  while (*link != index) link = &entries[*link].next;
  *link = entries[index].next;
}

// The low half of the hash selects the shard, and the high half the bucket.
RescoreCache::Shard& RescoreCache::get_shard(std::uint64_t key) {
  return shards_[(mix_hash(key) & 0xffff'ffff) * shards_.size() >> 32];
}

void RescoreCache::grow_shard(Shard& shard) const {
  const std::size_t capacity = std::min(2 * shard.entries.size() + 1, max_shard_rows_);
  shard.rows.reserve(capacity * row_bytes_);
  shard.entries.reserve(capacity);
  shard.buckets = PageVector<std::uint32_t>(capacity, no_entry);
  for (std::uint32_t index = 0; index < shard.entries.size(); ++index) shard.link_entry(index);
}

void RescoreCache::admit_row(Shard& shard, std::uint64_t key, const std::byte* row) const {
  auto index = static_cast<std::uint32_t>(shard.entries.size());
  if (index < max_shard_rows_) {
    if (index == shard.buckets.size()) grow_shard(shard);
    shard.entries.emplace_back();
    shard.rows.resize(shard.rows.size() + row_bytes_);
  } else {
    index = shard.clock_hand;
    shard.clock_hand = index + 1 < max_shard_rows_ ? index + 1 : 0;
    if (shard.entries[index].usage_count > 0) {
      --shard.entries[index].usage_count;
      return;
    }
    shard.unlink_entry(index);
  }
  shard.entries[index].key = key;
  shard.link_entry(index);
  std::memcpy(&shard.rows[index * row_bytes_], row, row_bytes_);
}

std::size_t RescoreCache::get_memory_bytes() const {
  std::size_t bytes = shards_.size() * sizeof(Shard);
  for (const Shard& shard : shards_) {
    const std::lock_guard lock(shard.mutex);
    bytes +=
        get_used_bytes(shard.buckets) + get_used_bytes(shard.entries) + get_used_bytes(shard.rows);
  }
  return bytes;
}

bool RescoreCache::contains(std::uint64_t key) {
  Shard& shard = get_shard(key);
  const std::lock_guard lock(shard.mutex);
  return shard.find_entry(key) != no_entry;
}

void RescoreCache::read(std::uint64_t key, const std::byte* stored_row, std::byte* out) {
  Shard& shard = get_shard(key);
  std::unique_lock lock(shard.mutex);
  if (const std::uint32_t index = shard.find_entry(key); index != no_entry) {
    Entry& entry = shard.entries[index];
    entry.usage_count = std::min<std::uint8_t>(entry.usage_count + 1, max_usage_count);
    std::memcpy(out, &shard.rows[index * row_bytes_], row_bytes_);
    return;
  }
  lock.unlock();  // The copy may block on a page fault.
  std::memcpy(out, stored_row, row_bytes_);
  lock.lock();
  if (shard.find_entry(key) == no_entry) admit_row(shard, key, out);
}

}  // namespace bitsieve
