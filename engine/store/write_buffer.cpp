#include "engine/store/write_buffer.hpp"

#include <algorithm>
#include <bit>

#include "engine/base/checksum.hpp"

namespace bitsieve {

Bytes WriteBuffer::map(wal::Extent record) {
  // Mappings extend past the end of the file, so that small writes do not each need a mapping.
  constexpr std::size_t window_bytes = std::size_t{64} << 20;
  const std::uint64_t start = record.offset - record.offset % window_bytes;
  const std::size_t end = record.offset - start + record.size;
  Mapping& window = windows_[{start, round_up(end + 1, window_bytes)}];
  if (!window.owner) window = log_->map(start, round_up(end + 1, window_bytes), MapMode::read);
  mapped_end_ = std::max(mapped_end_, record.offset + record.size);
  return window.bytes.subspan(record.offset - start, record.size);
}

bool WriteBuffer::is_truncated() const noexcept {
  try {
    return log_->size() < mapped_end_;
  } catch (const std::exception&) {
    return true;
  }
}

std::vector<Location> WriteBuffer::get_locations() const {
  const std::lock_guard lock(mutex_);
  std::vector<Location> locations(entries_.size());
  std::transform(entries_.begin(), entries_.end(), locations.begin(),
                 [](const Entry& entry) { return entry.location; });
  return locations;
}

std::size_t WriteBuffer::get_memory_bytes() const {
  const std::lock_guard lock(mutex_);
  return get_used_bytes(buckets_) + get_used_bytes(entries_) + indexes.get_memory_bytes();
}

std::size_t WriteBuffer::find_bucket(RowKey key) const {
  const std::size_t mask = buckets_.size() - 1;
  std::size_t bucket = mix_hash(key) & mask;
  while (buckets_[bucket] != 0 && entries_[buckets_[bucket] - 1].key != key) {
    bucket = (bucket + 1) & mask;
  }
  return bucket;
}

void WriteBuffer::reserve_buckets(std::size_t entry_count) {
  if (2 * entry_count <= buckets_.size()) return;
  buckets_ = PageVector<std::uint32_t>(std::bit_ceil(2 * entry_count));
  for (std::uint32_t entry_number = 0; const Entry& entry : entries_) {
    buckets_[find_bucket(entry.key)] = ++entry_number;
  }
}

void WriteBuffer::add(std::span<const RowKey> keys, std::size_t block_number) {
  const std::lock_guard lock(mutex_);
  reserve_buckets(entries_.size() + keys.size());
  for (std::size_t index = 0; index < keys.size(); ++index) {
    std::uint32_t& newest_entry = buckets_[find_bucket(keys[index])];
    entries_.push_back({keys[index], make_location(block_number, index), newest_entry});
    newest_entry = static_cast<std::uint32_t>(entries_.size());
  }
}

}  // namespace bitsieve
