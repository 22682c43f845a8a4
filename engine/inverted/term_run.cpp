#include "engine/inverted/term_run.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

namespace bitsieve {
namespace {

/// A restart point follows after this many entries or bytes, whichever comes first.
constexpr std::size_t restart_interval_entries = 16;
constexpr std::size_t restart_interval_bytes = 4096;

std::size_t get_varint_size(std::size_t value) { return (std::bit_width(value | 1) + 6) / 7; }

void write_varint(std::size_t value, char*& output) {
  for (; value >= 0x80; value >>= 7) *output++ = static_cast<char>(value | 0x80);
  *output++ = static_cast<char>(value);
}

/// `entry` must be at a restart point.
std::string_view read_restart_term(const char* entry) {
  read_varint(entry);
  const std::size_t term_size = read_varint(entry);
  read_varint(entry);
  return {entry, term_size};
}

}  // namespace

void TermCursor::advance() {
  if (remaining_.empty() && read_chunk_) remaining_ = read_chunk_();
  if (remaining_.empty()) {
    term_size_ = 0;
    return;
  }
  const char* input = remaining_.data();
  const std::size_t prefix_size = read_varint(input);
  const std::size_t suffix_size = read_varint(input);
  const std::size_t postings_size = read_varint(input);
  std::memmove(term_.data() + prefix_size, input, suffix_size);
  term_size_ = prefix_size + suffix_size;
  postings_ = {input + suffix_size, postings_size};
  remaining_.remove_prefix(postings_.data() + postings_size - remaining_.data());
}

void TermRun::append(std::string_view term, std::span<const std::uint32_t> positions) {
  if (restart_offsets_.empty() || entries_since_restart_ == restart_interval_entries ||
      entries_.size() - restart_offsets_.back() >= restart_interval_bytes) {
    restart_offsets_.push_back(entries_.size());
    entries_since_restart_ = 0;
    last_term_.clear();
  }
  const std::size_t prefix_size = std::ranges::mismatch(term, last_term_).in1 - term.begin();
  const std::string_view suffix = term.substr(prefix_size);
  std::size_t postings_size = 0;
  for (std::uint32_t previous = 0; const std::uint32_t position : positions) {
    postings_size += get_varint_size(position - std::exchange(previous, position));
  }

  const std::size_t offset = entries_.size();
  entries_.resize(offset + get_varint_size(prefix_size) + get_varint_size(suffix.size()) +
                  get_varint_size(postings_size) + suffix.size() + postings_size);
  char* output = &entries_[offset];
  write_varint(prefix_size, output);
  write_varint(suffix.size(), output);
  write_varint(postings_size, output);
  output = std::ranges::copy(suffix, output).out;
  for (std::uint32_t previous = 0; const std::uint32_t position : positions) {
    write_varint(position - std::exchange(previous, position), output);
  }
  last_term_ = term;
  ++entries_since_restart_;
}

TermCursor TermRun::seek_term(std::string_view term) const {
  const auto next_restart = std::ranges::partition_point(restart_offsets_, [&](std::size_t offset) {
    return read_restart_term(&entries_[offset]) <= term;
  });
  TermCursor cursor(
      get_entries().substr(next_restart == restart_offsets_.begin() ? 0 : *(next_restart - 1)));
  while (cursor.is_valid() && cursor.get_term() < term) cursor.advance();
  return cursor;
}

void merge_runs(std::span<TermCursor> cursors, const VisitPostings& visit) {
  // A min-heap. Among equal terms the earlier cursor comes first, which keeps positions in order.
  const auto is_after = [](const TermCursor* left, const TermCursor* right) {
    const int order = left->get_term().compare(right->get_term());
    return order != 0 ? order > 0 : left > right;
  };
  std::vector<TermCursor*> heap;
  for (TermCursor& cursor : cursors) {
    if (cursor.is_valid()) heap.push_back(&cursor);
  }
  std::ranges::make_heap(heap, is_after);

  std::string term;
  PageVector<std::uint32_t> positions;
  while (!heap.empty()) {
    term = heap.front()->get_term();
    positions.clear();
    do {
      std::ranges::pop_heap(heap, is_after);
      TermCursor& cursor = *heap.back();
      cursor.for_each_position([&](std::uint32_t position) {
        if (positions.empty() || positions.back() != position) positions.push_back(position);
      });
      cursor.advance();
      if (cursor.is_valid()) {
        std::ranges::push_heap(heap, is_after);
      } else {
        heap.pop_back();
      }
    } while (!heap.empty() && heap.front()->get_term() == term);
    visit(term, positions);
  }
}

}  // namespace bitsieve
