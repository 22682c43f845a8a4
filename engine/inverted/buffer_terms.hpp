#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "engine/inverted/term_run.hpp"
#include "engine/store/attached_indexes.hpp"

namespace bitsieve {

/// The metadata index of a write buffer, in memory. It is filled by the first filter that needs
/// it, so it adds no work to writes. A position is a row's number in the buffer.
class BufferTerms final : public TermIndex, public AttachedIndex {
 public:
  static constexpr SegmentSection section = SegmentSection::terms;

  using ReadMetadata = std::function<std::optional<std::string_view>(std::size_t position)>;

  /// Indexes the positions below `row_count` that are not indexed yet.
  void extend(std::size_t row_count, const ReadMetadata& read_metadata);

  void mark_range(const TermRange& range, PositionBits& bits) const override;
  void mark_terms(std::span<const std::string> terms, PositionBits& bits) const override;
  std::size_t estimate_cost(const TermRange& /*range*/) const override { return 0; }

  /// Takes no lock, so a concurrent `extend` does not block it.
  std::size_t get_memory_bytes() const override {
    return memory_bytes_.load(std::memory_order_relaxed);
  }

 private:
  /// Merges `new_runs` into one, together with the newest of `runs_` that are not much larger.
  void add_runs(std::span<TermRun> new_runs);

  mutable std::mutex mutex_;
  std::size_t indexed_row_count_ = 0;
  /// The runs, oldest first. Their sizes decrease geometrically, so the run count, and the number
  /// of times that a posting is merged, are logarithmic.
  std::vector<TermRun> runs_;
  std::atomic<std::size_t> memory_bytes_ = 0;
};

}  // namespace bitsieve
