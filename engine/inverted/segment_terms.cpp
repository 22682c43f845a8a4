#include "engine/inverted/segment_terms.hpp"

#include <roaring/roaring.h>

#include <algorithm>
#include <memory>

#include "engine/base/progress_phase.hpp"

namespace bitsieve {
namespace {

constexpr std::size_t term_page_bytes = 16'000;
/// A term with at least this many rows is stored as a bitmap instead of an array of positions.
constexpr std::size_t min_bitmap_rows = 128;

/// A page consists of four arrays: TermEndOffsets, positions, term bytes and bitmaps. Each field is
/// the end offset of one term's data in the corresponding array. The first entry is all zeros, so
/// entry i also holds the start offsets of term i.
struct TermEndOffsets {
  std::uint32_t positions;
  std::uint32_t term;
  std::uint32_t bitmaps;
};

struct BitmapDeleter {
  void operator()(roaring_bitmap_t* bitmap) const { roaring_bitmap_free(bitmap); }
};
using Bitmap = std::unique_ptr<roaring_bitmap_t, BitmapDeleter>;

/// Decoding a Roaring bitmap takes time proportional to its cardinality. So it stores either the
/// rows that have a term (`members`) or those that lack it (`complement`), if they are fewer than 1
/// in `sparse_bitmap_ratio`. Any other term has an uncompressed bitmap (`plain`).
enum class BitmapKind : std::uint8_t { members, complement, plain };
constexpr std::size_t sparse_bitmap_ratio = 32;

void set_bit(Position position, PositionBits& bits) {
  if (position / 64 < bits.size()) bits[position / 64] |= std::uint64_t{1} << (position % 64);
}

void write_bitmap(std::span<const Position> positions, Position position_limit, ByteWriter& out) {
  if (std::min(positions.size(), position_limit - positions.size()) >=
      position_limit / sparse_bitmap_ratio) {
    PositionBits bits((position_limit + 63) / 64);
    for (const Position position : positions) set_bit(position, bits);
    out.write_value(BitmapKind::plain);
    out.write_value<std::uint64_t>(to_bytes(bits).size());
    out.write_bytes(to_bytes(bits));
    return;
  }
  const Bitmap bitmap(roaring_bitmap_of_ptr(positions.size(), positions.data()));
  if (!bitmap) throw std::bad_alloc();
  const bool is_complement = positions.size() > position_limit / 2;
  if (is_complement) roaring_bitmap_flip_inplace(bitmap.get(), 0, position_limit);
  roaring_bitmap_run_optimize(bitmap.get());
  const std::size_t size = roaring_bitmap_portable_size_in_bytes(bitmap.get());
  out.write_value(is_complement ? BitmapKind::complement : BitmapKind::members);
  out.write_value<std::uint64_t>(size);
  roaring_bitmap_portable_serialize(bitmap.get(), reinterpret_cast<char*>(out.append_zeros(size)));
}

void mark_bitmap(ByteReader& in, PositionBits& bits) {
  const auto kind = in.read_value<BitmapKind>();
  const Bytes bytes = in.read_byte_array();
  if (kind == BitmapKind::plain) {
    in.require(bytes.size() == to_bytes(bits).size(), "a bitmap is malformed");
    for (std::size_t i = 0; std::uint64_t& word : bits)
      word |= load_value<std::uint64_t>(&bytes[8 * i++]);
    return;
  }
  const bool is_complement = kind == BitmapKind::complement;
  const std::string_view serialized_bitmap = to_text_view(bytes);
  // The size is validated first, because Roaring's deserializer prints its errors.
  in.require(
      !serialized_bitmap.empty() &&
          roaring_bitmap_portable_deserialize_size(
              serialized_bitmap.data(), serialized_bitmap.size()) == serialized_bitmap.size(),
      "a bitmap is malformed");
  const Bitmap bitmap(
      roaring_bitmap_portable_deserialize_safe(serialized_bitmap.data(), serialized_bitmap.size()));
  in.require(bitmap != nullptr, "a bitmap is malformed");

  PositionBits absent_bits(is_complement ? bits.size() : 0);
  const auto visit = [](std::uint32_t position, void* target) {
    auto& target_bits = *static_cast<PositionBits*>(target);
    set_bit(position, target_bits);
    return position / 64 < target_bits.size();
  };
  roaring_iterate(bitmap.get(), visit, is_complement ? &absent_bits : &bits);
  for (std::size_t i = 0; i < absent_bits.size(); ++i) bits[i] |= ~absent_bits[i];
}

class TermPage {
 public:
  TermPage(Bytes bytes, const Path& file) : file_(file) {
    ByteReader in(bytes, file);
    end_offsets_ = view_as<TermEndOffsets>(
        in.read_bytes(in.read_value<std::uint64_t>(), sizeof(TermEndOffsets)));
    positions_ = view_as<Position>(in.read_bytes(in.read_value<std::uint64_t>(), sizeof(Position)));
    terms_ = in.read_byte_array();
    bitmaps_ = in.read_byte_array();
    in.require(end_offsets_.size() >= 2, "a page of terms is empty");
  }

  /// Marks the rows of this page's terms in `range`. Returns whether `range` may continue in the
  /// next page.
  bool mark_range(const TermRange& range, bool starts_before_page, bool ends_after_page,
                  PositionBits& bits) const {
    const std::size_t first = starts_before_page ? 0 : count_terms_below(range.first);
    const std::size_t last =
        ends_after_page ? end_offsets_.size() - 1 : count_terms_below(range.last);
    if (first < last) mark_entries(first, last, bits);
    return ends_after_page;
  }

  /// Marks the rows of the first of the sorted `terms`. Removes that term from `terms`, together
  /// with any following ones that the lookup shows to be absent.
  void mark_first_term(std::span<const std::string>& terms, PositionBits& bits) const {
    const std::size_t index = count_terms_below(terms.front());
    if (index + 1 == end_offsets_.size() || get_term(index) < terms.front()) {
      throw_corruption(file_, "a page of terms does not end with the term in its label");
    }
    if (skip_terms_through(get_term(index), terms)) mark_entries(index, index + 1, bits);
  }

 private:
  std::string_view get_term(std::size_t index) const {
    return to_text_view(
        get_checked_subspan(terms_, end_offsets_[index].term, end_offsets_[index + 1].term));
  }

  void mark_entries(std::size_t first, std::size_t last, PositionBits& bits) const {
    for (const Position position : get_checked_subspan(positions_, end_offsets_[first].positions,
                                                       end_offsets_[last].positions)) {
      set_bit(position, bits);
    }
    ByteReader in(
        get_checked_subspan(bitmaps_, end_offsets_[first].bitmaps, end_offsets_[last].bitmaps),
        file_);
    while (!in.get_remaining_bytes().empty()) mark_bitmap(in, bits);
  }

  template <typename T>
  std::span<const T> get_checked_subspan(std::span<const T> values, std::size_t first,
                                         std::size_t last) const {
    if (first > last || last > values.size())
      throw_corruption(file_, "a page of terms is malformed");
    return values.subspan(first, last - first);
  }

  std::size_t count_terms_below(std::string_view term) const {
    const auto starts = end_offsets_.first(end_offsets_.size() - 1);
    const auto is_below = [&](const TermEndOffsets& start) {
      return to_text_view(get_checked_subspan(terms_, start.term, (&start + 1)->term)) < term;
    };
    return std::partition_point(starts.begin(), starts.end(), is_below) - starts.begin();
  }

  const Path& file_;
  std::span<const TermEndOffsets> end_offsets_;
  std::span<const Position> positions_;
  Bytes terms_;
  Bytes bitmaps_;
};

/// Packs sorted terms into pages.
class TermPageWriter {
 public:
  TermPageWriter(Position position_limit, LmdbWriter& output)
      : position_limit_(position_limit), output_(output) {}

  void add_term(std::string_view term, std::span<const Position> positions) {
    terms_ += term;
    if (positions.size() >= min_bitmap_rows) {
      write_bitmap(positions, position_limit_, bitmaps_);
    } else {
      positions_.insert(positions_.end(), positions.begin(), positions.end());
    }
    end_offsets_.push_back({static_cast<std::uint32_t>(positions_.size()),
                            static_cast<std::uint32_t>(terms_.size()),
                            static_cast<std::uint32_t>(bitmaps_.size())});
    const std::size_t size = to_bytes(end_offsets_).size() + to_bytes(positions_).size() +
                             terms_.size() + bitmaps_.size();
    if (size >= term_page_bytes) flush_page();
  }

  void flush_page() {
    if (end_offsets_.size() == 1) return;
    ByteWriter page;
    page.write_array(end_offsets_);
    page.write_array(positions_);
    page.write_array(terms_);
    page.write_array(bitmaps_.get_bytes());
    const Bytes last_term = to_bytes(terms_).subspan(end_offsets_[end_offsets_.size() - 2].term);
    output_.append(SegmentSection::terms, last_term, page.get_bytes());
    end_offsets_.resize(1);
    positions_.clear();
    terms_.clear();
    bitmaps_.clear();
  }

 private:
  Position position_limit_;
  LmdbWriter& output_;
  std::vector<TermEndOffsets> end_offsets_{TermEndOffsets{}};
  std::vector<Position> positions_;
  std::string terms_;
  ByteWriter bitmaps_;
};

}  // namespace

SegmentTermsWriter::SegmentTermsWriter(const DatabaseDirectory& directory, FileName spill_name)
    : runs_(directory, spill_name), sorter_(std::bind_front(&RunStore::add_run, &runs_)) {}

void SegmentTermsWriter::add(std::string_view metadata, Position position) {
  sorter_.add_row(metadata, position);
}

void SegmentTermsWriter::write_section(Position position_limit, LmdbWriter& out) {
  sorter_.flush_batch();
  auto cursors = runs_.open_cursors();
  TermPageWriter pages(position_limit, out);
  const ProgressPhase phase("indexing metadata", 0);
  std::size_t term_count = 0;
  merge_runs(cursors, [&](const auto&... postings) {
    if (++term_count % 256 == 0) phase.report(term_count);
    pages.add_term(postings...);
  });
  pages.flush_page();
}

SegmentTerms::SegmentTerms(const LmdbFile& file) : file_(file) {
  for (const auto& page : file.get_values(SegmentSection::terms))
    last_terms_.push_back(to_text_view(page.get_label()));
}

std::size_t SegmentTerms::find_page(std::string_view term) const {
  return std::partition_point(last_terms_.begin(), last_terms_.end(),
                              [&](std::string_view last_term) { return last_term < term; }) -
         last_terms_.begin();
}

void SegmentTerms::mark_range(const TermRange& range, PositionBits& bits) const {
  const std::size_t first = find_page(range.first);
  for (std::size_t index = first; index < last_terms_.size(); ++index) {
    const TermPage page(file_.read(file_.get_values(SegmentSection::terms)[index]),
                        file_.get_path());
    if (!page.mark_range(range, index > first, last_terms_[index] < range.last, bits)) return;
  }
}

void SegmentTerms::mark_terms(std::span<const std::string> terms, PositionBits& bits) const {
  while (!terms.empty()) {
    const std::size_t index = find_page(terms.front());
    if (index == last_terms_.size()) return;
    const TermPage page(file_.read(file_.get_values(SegmentSection::terms)[index]),
                        file_.get_path());
    do {
      page.mark_first_term(terms, bits);
    } while (!terms.empty() && terms.front() <= last_terms_[index]);
  }
}

std::size_t SegmentTerms::estimate_cost(const TermRange& range) const {
  const std::size_t first = find_page(range.first);
  return std::max(first, find_page(range.last)) - first;
}

}  // namespace bitsieve
