#include "engine/store/segment.hpp"

#include <algorithm>
#include <utility>

#include "engine/base/pages.hpp"

namespace bitsieve {
namespace {

/// Pages are released in batches, because a page fault also maps the adjacent pages again.
constexpr std::size_t max_copied_text_bytes = std::size_t{4} << 20;

/// Extends the last of `ranges` over `bytes` if the gap between them is too small to hold a page.
void append_coalesced(Bytes bytes, std::vector<Bytes>& ranges) {
  constexpr std::size_t min_page_bytes = 4096;
  if (bytes.empty()) return;
  if (!ranges.empty()) {
    Bytes& last = ranges.back();
    const std::uintptr_t gap = reinterpret_cast<std::uintptr_t>(bytes.data()) -
                               reinterpret_cast<std::uintptr_t>(last.data() + last.size());
    if (gap < min_page_bytes) {
      last = {last.data(), last.size() + gap + bytes.size()};
      return;
    }
  }
  ranges.push_back(bytes);
}

Settings read_settings(const LmdbFile& file) {
  ByteReader in(file.read_single_value(SegmentSection::summary), file.get_path());
  return Settings::load(in);
}

}  // namespace

SegmentWriter::SegmentWriter(const DatabaseDirectory& directory, std::uint64_t number,
                             const Settings& settings, SectionWriters index_writers)
    : file_(directory, {FileKind::segment, number}),
      settings_(settings),
      index_writers_(std::move(index_writers)) {}

void SegmentWriter::add(const Row& row) {
  ids_.push_back(
      {row.get_key(), static_cast<Position>(block_count_ * max_block_rows + rows_.size())});
  for (const auto& writer : index_writers_) writer->add_row(row, ids_.back().position);
  row_ids_.push_back(row.get_row_id());
  rows_.push_back(row.read_verified_bytes());
  text_bytes_ += rows_.back().text.size();
  if (rows_.size() == max_block_rows || text_bytes_ >= block_text_limit_bytes) flush_block();
}

void SegmentWriter::flush_block() {
  buffer_.clear();
  write_block(rows_, std::span(row_ids_).last(rows_.size()), block_count_++, buffer_);
  const auto row_count = static_cast<std::uint32_t>(rows_.size());
  file_.append(SegmentSection::blocks, value_to_bytes(row_count), buffer_.get_bytes());
  for (const RowBytes& row : rows_) append_coalesced(row.text, copied_text_);
  copied_text_bytes_ += text_bytes_;
  if (copied_text_bytes_ >= max_copied_text_bytes) release_copied_text();
  rows_.clear();
  text_bytes_ = 0;
}

void SegmentWriter::release_copied_text() {
  for (const Bytes text : copied_text_) advise_memory(text, Advice::dont_need);
  copied_text_.clear();
  copied_text_bytes_ = 0;
}

void SegmentWriter::finish() {
  if (!rows_.empty()) flush_block();
  file_.append(SegmentSection::row_ids, {}, to_bytes(row_ids_));
  write_id_index(std::move(ids_), file_);
  for (const auto& writer : index_writers_) {
    writer->write_section(static_cast<Position>(block_count_ * max_block_rows), file_);
  }
  buffer_.clear();
  settings_.save(buffer_);
  file_.append(SegmentSection::summary, {}, buffer_.get_bytes());
  file_.finish();
}

Segment::Segment(const DatabaseDirectory& directory, std::uint64_t number, bool is_resident)
    : number_(number),
      file_(directory, {FileKind::segment, number}),
      settings_(read_settings(file_)),
      ids_(file_),
      row_ids_(view_as<RowId>(file_.read_single_value(SegmentSection::row_ids))) {
  const RowLayout layout(settings_);
  std::size_t first_row_index = 0;
  for (const auto& value : file_.get_values(SegmentSection::blocks)) {
    const auto row_count =
        ByteReader(value.get_label(), file_.get_path()).read_value<std::uint32_t>();
    Block& block = blocks_.emplace_back(
        Block::from_bytes(value.get_unverified_bytes(), row_count, layout, file_.get_path()));
    if (row_count > row_ids_.size() - first_row_index)
      throw_corruption(file_.get_path(), "it has more rows than row ids");
    block.row_ids = &row_ids_[first_row_index];
    first_row_index += row_count;
  }
  if (is_resident) load_rescore_vectors();
}

std::vector<Block> Segment::get_blocks() const {
  advise_memory(to_bytes(row_ids_), Advice::will_need);  // `add_segment` reads all of them.
  return blocks_;
}

void Segment::load_rescore_vectors() {
  const std::size_t row_bytes = RowLayout(settings_).rescore_bytes;
  std::size_t row_count = 0;
  for (const Block& block : blocks_) {
    advise_memory({block.rescore, block.row_count * row_bytes}, Advice::will_need);
    row_count += block.row_count;
  }
  resident_vectors_ = allocate_pages(row_count * row_bytes);
  advise_memory(resident_vectors_.bytes, Advice::huge_pages);
  std::byte* destination = resident_vectors_.bytes.data();
  for (Block& block : blocks_) {
    const Bytes column(block.rescore, block.row_count * row_bytes);
    block.rescore =
        std::exchange(destination, std::copy(column.begin(), column.end(), destination));
    advise_memory(column, Advice::dont_need);
  }
}

}  // namespace bitsieve
