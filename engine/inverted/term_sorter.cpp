#include "engine/inverted/term_sorter.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "engine/base/checksum.hpp"

namespace bitsieve {
namespace {

constexpr std::size_t max_batch_term_bytes = std::size_t{1} << 20;
constexpr std::size_t max_batch_postings = std::size_t{1} << 18;

}  // namespace

void TermSorter::add_row(std::string_view metadata, std::uint32_t position) {
  for_each_term(metadata, [this, position](std::string_view term) { add_posting(term, position); });
}

void TermSorter::add_posting(std::string_view term, std::uint32_t position) {
  const std::uint32_t term_index = intern_term(term);
  DistinctTerm& entry = terms_[term_index];
  if (entry.posting_count > 0 && entry.last_position == position) return;
  postings_.push_back({term_index, position});
  ++entry.posting_count;
  entry.last_position = position;
  if (term_bytes_.size() >= max_batch_term_bytes || postings_.size() >= max_batch_postings) {
    flush_batch();
  }
}

std::uint32_t TermSorter::intern_term(std::string_view term) {
  if (2 * terms_.size() >= buckets_.size()) grow_buckets();
  const auto hash = static_cast<std::uint32_t>(compute_checksum(to_bytes(term)));
  const std::size_t mask = buckets_.size() - 1;
  std::size_t bucket = hash & mask;
  for (; buckets_[bucket] != 0; bucket = (bucket + 1) & mask) {
    const DistinctTerm& entry = terms_[buckets_[bucket] - 1];
    if (entry.hash == hash && get_text(entry) == term) return buckets_[bucket] - 1;
  }
  terms_.push_back({static_cast<std::uint32_t>(term_bytes_.size()),
                    static_cast<std::uint32_t>(term.size()), hash, 0, 0});
  term_bytes_.resize(term_bytes_.size() + term.size());
  std::ranges::copy(term, &term_bytes_[terms_.back().offset]);
  buckets_[bucket] = static_cast<std::uint32_t>(terms_.size());
  return buckets_[bucket] - 1;
}

void TermSorter::grow_buckets() {
  buckets_.assign(std::max<std::size_t>(64, 2 * buckets_.size()), 0);
  const std::size_t mask = buckets_.size() - 1;
  for (std::uint32_t term_number = 0; const DistinctTerm& entry : terms_) {
    std::size_t bucket = entry.hash & mask;
    while (buckets_[bucket] != 0) bucket = (bucket + 1) & mask;
    buckets_[bucket] = ++term_number;
  }
}

void TermSorter::flush_batch() {
  if (postings_.empty()) return;
  // A counting sort groups the positions by term. It leaves each offset at the end of its group.
  PageVector<std::uint32_t> offsets(terms_.size());
  std::transform_exclusive_scan(terms_.begin(), terms_.end(), offsets.begin(), std::uint32_t{0},
                                std::plus{}, std::mem_fn(&DistinctTerm::posting_count));
  PageVector<std::uint32_t> positions(postings_.size());
  for (const Posting& posting : postings_) {
    positions[offsets[posting.term_index]++] = posting.position;
  }

  PageVector<std::uint32_t> order(terms_.size());
  std::ranges::iota(order, std::uint32_t{0});
  std::ranges::sort(order, {}, [this](std::uint32_t index) { return get_text(terms_[index]); });
  TermRun run;
  run.reserve(term_bytes_.size() + postings_.size());
  for (const std::uint32_t index : order) {
    const DistinctTerm& entry = terms_[index];
    run.append(get_text(entry),
               std::span(positions).first(offsets[index]).last(entry.posting_count));
  }

  term_bytes_.clear();
  terms_.clear();
  postings_.clear();
  std::ranges::fill(buckets_, 0);
  consume_run_(std::move(run));
}

}  // namespace bitsieve
