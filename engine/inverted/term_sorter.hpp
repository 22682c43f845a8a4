#pragma once

#include <functional>
#include <string_view>

#include "engine/inverted/term_run.hpp"

namespace bitsieve {

/// Inverts rows of metadata into sorted runs, one batch of a few megabytes at a time. A batch may
/// end within a row, so the memory bound holds for a row with any number of terms.
class TermSorter {
 public:
  using ConsumeRun = std::function<void(TermRun run)>;

  explicit TermSorter(ConsumeRun consume_run) : consume_run_(std::move(consume_run)) {}

  /// `position` must be greater than in the previous call.
  void add_row(std::string_view metadata, std::uint32_t position);

  /// Passes the current batch to `consume_run` as a run, unless it is empty.
  void flush_batch();

 private:
  struct DistinctTerm {
    /// The start of the term in `term_bytes_`.
    std::uint32_t offset;
    std::uint32_t size;
    std::uint32_t hash;
    std::uint32_t posting_count;
    std::uint32_t last_position;
  };
  struct Posting {
    std::uint32_t term_index;
    std::uint32_t position;
  };

  void add_posting(std::string_view term, std::uint32_t position);
  /// Returns the index of `term` in `terms_`, adding it if it is new.
  std::uint32_t intern_term(std::string_view term);
  void grow_buckets();
  std::string_view get_text(const DistinctTerm& term) const {
    return {&term_bytes_[term.offset], term.size};
  }

  ConsumeRun consume_run_;
  PageVector<char> term_bytes_;
  PageVector<DistinctTerm> terms_;
  /// A hash table with linear probing: an index into `terms_` plus one, or 0.
  PageVector<std::uint32_t> buckets_;
  PageVector<Posting> postings_;
};

}  // namespace bitsieve
