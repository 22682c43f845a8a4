#include "engine/inverted/buffer_terms.hpp"

#include "engine/inverted/term_sorter.hpp"

namespace bitsieve {
namespace {

/// `add_runs` also merges an older run if it is at most this many times the size of the newer ones.
constexpr std::size_t run_size_ratio = 4;

void mark_postings(const TermCursor& cursor, PositionBits& bits) {
  cursor.for_each_position([words = std::span(bits)](std::uint32_t position) {
    if (position / 64 < words.size()) words[position / 64] |= std::uint64_t{1} << (position % 64);
  });
}

}  // namespace

void BufferTerms::extend(std::size_t row_count, const ReadMetadata& read_metadata) {
  const std::lock_guard lock(mutex_);
  if (row_count <= indexed_row_count_) return;
  std::vector<TermRun> new_runs;
  TermSorter sorter([&](TermRun run) { new_runs.push_back(std::move(run)); });
  for (std::size_t position = indexed_row_count_; position < row_count; ++position) {
    if (const auto metadata = read_metadata(position)) {
      sorter.add_row(*metadata, static_cast<std::uint32_t>(position));
    }
  }
  sorter.flush_batch();
  if (!new_runs.empty()) add_runs(new_runs);
  indexed_row_count_ = row_count;
}

void BufferTerms::add_runs(std::span<TermRun> new_runs) {
  std::size_t merged_bytes = 0;
  for (const TermRun& run : new_runs) merged_bytes += run.get_memory_bytes();
  std::size_t unmerged_count = runs_.size();
  while (unmerged_count > 0 &&
         runs_[unmerged_count - 1].get_memory_bytes() <= run_size_ratio * merged_bytes) {
    merged_bytes += runs_[--unmerged_count].get_memory_bytes();
  }

  std::vector<TermCursor> cursors;
  for (const TermRun& run : std::span(runs_).subspan(unmerged_count)) {
    cursors.emplace_back(run.get_entries());
  }
  for (const TermRun& run : new_runs) cursors.emplace_back(run.get_entries());
  TermRun merged_run;
  if (cursors.size() == 1) {
    merged_run = std::move(new_runs.front());
  } else {
    merged_run.reserve(merged_bytes);
    merge_runs(cursors, std::bind_front(&TermRun::append, &merged_run));
  }
  runs_.resize(unmerged_count + 1);
  runs_.back() = std::move(merged_run);

  std::size_t total_bytes = 0;
  for (const TermRun& run : runs_) total_bytes += run.get_memory_bytes();
  memory_bytes_.store(total_bytes, std::memory_order_relaxed);
}

void BufferTerms::mark_range(const TermRange& range, PositionBits& bits) const {
  const std::lock_guard lock(mutex_);
  for (const TermRun& run : runs_) {
    for (TermCursor cursor = run.seek_term(range.first);
         cursor.is_valid() && cursor.get_term() < range.last; cursor.advance()) {
      mark_postings(cursor, bits);
    }
  }
}

void BufferTerms::mark_terms(std::span<const std::string> terms, PositionBits& bits) const {
  const std::lock_guard lock(mutex_);
  for (const TermRun& run : runs_) {
    for (auto remaining_terms = terms; !remaining_terms.empty();) {
      const TermCursor cursor = run.seek_term(remaining_terms.front());
      if (!cursor.is_valid()) break;
      if (skip_terms_through(cursor.get_term(), remaining_terms)) mark_postings(cursor, bits);
    }
  }
}

}  // namespace bitsieve
