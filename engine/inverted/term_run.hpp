#pragma once

#include <array>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "engine/base/page_vector.hpp"
#include "engine/inverted/terms.hpp"

/// A run is a sorted, compressed sequence of terms with their postings. An entry is three varints
/// and two byte strings: the length of the prefix shared with the previous term, the lengths of the
/// suffix and of the postings, the suffix, and the postings as varint deltas of positions. At a
/// restart point no prefix is shared, so decoding can start there. Runs never outlive the process.
namespace bitsieve {

/// Decodes the varint at `input`, and advances `input` past it.
inline std::uint32_t read_varint(const char*& input) {
  std::uint32_t value = 0;
  for (unsigned shift = 0;; shift += 7) {
    const auto byte = static_cast<std::uint8_t>(*input++);
    value |= static_cast<std::uint32_t>(byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
}

/// Iterates over the entries of a run.
class TermCursor {
 public:
  /// Returns the next complete entries of a run, starting at a restart point, or an empty view at
  /// its end. They stay valid until the next call.
  using ReadChunk = std::function<std::string_view()>;

  explicit TermCursor(std::string_view entries) : remaining_(entries) { advance(); }
  explicit TermCursor(ReadChunk read_chunk) : read_chunk_(std::move(read_chunk)) { advance(); }
  TermCursor(TermCursor&&) = default;
  TermCursor& operator=(TermCursor&&) = default;

  bool is_valid() const { return term_size_ != 0; }
  std::string_view get_term() const { return {term_.data(), term_size_}; }
  void advance();

  template <typename Visit>
  void for_each_position(Visit visit) const {
    std::uint32_t position = 0;
    const char* const end = postings_.data() + postings_.size();
    for (const char* input = postings_.data(); input != end;) visit(position += read_varint(input));
  }

 private:
  ReadChunk read_chunk_;
  std::string_view remaining_;
  std::string_view postings_;
  std::size_t term_size_ = 0;
  std::array<char, max_term_bytes> term_;
};

class TermRun {
 public:
  /// Terms must be appended in increasing order. `positions` is increasing and not empty.
  void append(std::string_view term, std::span<const std::uint32_t> positions);
  void reserve(std::size_t byte_count) { entries_.reserve(byte_count); }

  std::string_view get_entries() const { return {entries_.data(), entries_.size()}; }
  std::span<const std::size_t> get_restart_offsets() const { return restart_offsets_; }
  std::size_t get_memory_bytes() const {
    return get_used_bytes(entries_) + get_used_bytes(restart_offsets_);
  }

  /// Returns a cursor at the first term that is not less than `term`.
  TermCursor seek_term(std::string_view term) const;

 private:
  PageVector<char> entries_;
  PageVector<std::size_t> restart_offsets_;
  std::string last_term_;
  std::size_t entries_since_restart_ = 0;
};

using VisitPostings =
    std::function<void(std::string_view term, std::span<const std::uint32_t> positions)>;

/// Calls `visit` once for each distinct term, in order, with its distinct positions, in order. No
/// position of a cursor may be less than a position of an earlier cursor.
void merge_runs(std::span<TermCursor> cursors, const VisitPostings& visit);

}  // namespace bitsieve
