#include "engine/store/text_registry.hpp"

#include <atomic>

#include "engine/store/lazy_texts.hpp"

namespace bitsieve {

TextRegistry::~TextRegistry() {
  LazyTexts::CopyCache copies;
  const bool is_readable = !is_truncated_();
  for (const Shard& shard : shards_) {
    for (const auto& entry : shard.entries) {
      if (const auto texts = entry.lock()) texts->detach_file(*file_, is_readable, copies);
    }
  }
}

void TextRegistry::add_texts(std::weak_ptr<LazyTexts> texts) const {
  constexpr std::size_t min_prune_size = 8;
  static std::atomic<std::size_t> thread_count{0};
  thread_local const std::size_t thread_index = thread_count++;
  Shard& shard = shards_[thread_index % shards_.size()];
  const std::lock_guard lock(shard.mutex);
  if (shard.entries.size() >= shard.prune_size) {
    std::erase_if(shard.entries, [](const auto& entry) { return entry.expired(); });
    shard.prune_size = 2 * shard.entries.size() + min_prune_size;
  }
  shard.entries.push_back(std::move(texts));
}

}  // namespace bitsieve
