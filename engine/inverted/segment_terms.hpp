#pragma once

#include <string>
#include <vector>

#include "engine/inverted/run_store.hpp"
#include "engine/inverted/term_sorter.hpp"
#include "engine/store/segment.hpp"

/// A segment's metadata index: pages of sorted terms, each with the rows that have it. A common
/// term's rows are a Roaring bitmap. A rare term's rows are an array of positions, stored
/// contiguously with those of the adjacent terms, so a range over a field such as a timestamp is
/// one sequential read.
namespace bitsieve {

/// Builds the index with an external merge sort, which uses a few tens of megabytes for a segment
/// of any size.
class SegmentTermsWriter final : public SectionWriter {
 public:
  /// The arguments are those of `RunStore`.
  SegmentTermsWriter(const DatabaseDirectory& directory, FileName spill_name);
  SegmentTermsWriter(const SegmentTermsWriter&) = delete;
  SegmentTermsWriter& operator=(const SegmentTermsWriter&) = delete;

  void add_row(const Row& row, Position position) override {
    if (const auto metadata = row.read_metadata()) add(*metadata, position);
  }
  /// `position` must be greater than in the previous call.
  void add(std::string_view metadata, Position position);

  void write_section(Position position_limit, LmdbWriter& out) override;

 private:
  RunStore runs_;
  TermSorter sorter_;
};

/// Reads the metadata index of a segment. It keeps only the last term of each page in memory.
class SegmentTerms final : public TermIndex, public AttachedIndex {
 public:
  static constexpr SegmentSection section = SegmentSection::terms;

  /// `file` must outlive the index.
  explicit SegmentTerms(const LmdbFile& file);

  void mark_range(const TermRange& range, PositionBits& bits) const override;
  void mark_terms(std::span<const std::string> terms, PositionBits& bits) const override;
  std::size_t estimate_cost(const TermRange& range) const override;
  std::size_t get_memory_bytes() const override {
    return last_terms_.size() * (sizeof(LmdbFile::Value) + sizeof(std::string_view));
  }

 private:
  /// Returns the index of the first page whose last term is not less than `term`.
  std::size_t find_page(std::string_view term) const;

  const LmdbFile& file_;
  std::vector<std::string_view> last_terms_;
};

}  // namespace bitsieve
