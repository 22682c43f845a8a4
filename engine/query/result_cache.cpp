#include "engine/query/result_cache.hpp"

#include "engine/query/query_executor.hpp"

namespace bitsieve {

std::string ResultCache::make_key(std::span<const float> query, const SearchOptions& options) {
  ByteWriter key;
  key.write_array(query);
  key.write_array(options.where);
  key.write_array(options.group_by.value_or(""));
  key.write_value(std::array{options.k, options.ef.value_or(0)});
  key.write_value(std::array{options.recall, options.diversity});
  key.write_value(std::array{options.exact, options.scan, options.group_by.has_value()});
  return std::string(to_text_view(key.get_bytes()));
}

bool ResultCache::is_valid_for(const Snapshot& snapshot) const {
  return rows_.lock() == snapshot.rows && calibration_.lock() == snapshot.vector_index.calibration;
}

std::optional<Hits> ResultCache::find(const Snapshot& snapshot, const std::string& key) {
  const std::lock_guard lock(mutex_);
  const auto entry = entry_by_key_.find(key);
  if (entry == entry_by_key_.end() || !is_valid_for(snapshot)) return std::nullopt;
  entries_.splice(entries_.begin(), entries_, entry->second);
  return HitsBuilder::attach_texts(entry->second->hits, *snapshot.rows);
}

void ResultCache::add(const Snapshot& snapshot, std::string key, const Hits& hits) {
  constexpr std::size_t overhead_bytes = 128;
  std::size_t entry_bytes = sizeof(Entry) + overhead_bytes + key.size();
  for (const Hit& hit : hits) {
    const auto* string_id = std::get_if<std::string>(&hit.id);
    entry_bytes += sizeof(Hit) + sizeof(Location) + (string_id != nullptr ? string_id->size() : 0);
  }
  const std::lock_guard lock(mutex_);
  if (!is_valid_for(snapshot)) {
    entry_by_key_.clear();
    entries_.clear();
    used_bytes_ = 0;
    rows_ = snapshot.rows;
    calibration_ = snapshot.vector_index.calibration;
  }
  if (entry_bytes > budget_bytes_ || entry_by_key_.contains(key)) return;
  for (; used_bytes_ + entry_bytes > budget_bytes_; entries_.pop_back()) {
    entry_by_key_.erase(entries_.back().key);
    used_bytes_ -= entries_.back().bytes;
  }
  entries_.push_front({std::move(key), HitsBuilder::strip_texts(hits), entry_bytes});
  used_bytes_ += entry_bytes;
  entry_by_key_.emplace(entries_.front().key, entries_.begin());
}

}  // namespace bitsieve
