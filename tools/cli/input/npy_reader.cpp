#include <algorithm>
#include <cmath>
#include <format>
#include <limits>

#include "binary.hpp"
#include "npy_header.hpp"
#include "row_reader.hpp"

namespace bitsieve::cli {
namespace {

constexpr std::size_t block_bytes = 16 << 20;

float load_half(const char* bytes) {
  const std::uint32_t bits = load<std::uint16_t>(bytes);
  // After the shift, the exponent is too small by 112, the difference of the two biases.
  const auto shifted = std::bit_cast<float>((bits & 0x7fffU) << 13);
  const float non_finite_value =
      (bits & 0x3ffU) == 0 ? std::numeric_limits<float>::infinity() : NAN;
  const float magnitude = (bits & 0x7c00U) == 0x7c00U ? non_finite_value : shifted * 0x1p112F;
  return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
}

/// Calls `visitor` with the function that loads one number of the type in `header`.
template <typename Visitor>
void visit_loader(const NpyHeader& header, Visitor visitor) {
  const auto has_type = [&](char kind, std::size_t bytes) {
    return header.kind == kind && header.item_bytes == bytes;
  };
  if (has_type('f', 2)) visitor(load_half);
  if (has_type('f', 4)) visitor(load<float>);
  if (has_type('f', 8)) visitor(load<double>);
  if (has_type('i', 1)) visitor(load<std::int8_t>);
  if (has_type('i', 2)) visitor(load<std::int16_t>);
  if (has_type('i', 4)) visitor(load<std::int32_t>);
  if (has_type('i', 8)) visitor(load<std::int64_t>);
  if (has_type('u', 1)) visitor(load<std::uint8_t>);
  if (has_type('u', 2)) visitor(load<std::uint16_t>);
  if (has_type('u', 4)) visitor(load<std::uint32_t>);
  if (has_type('u', 8)) visitor(load<std::uint64_t>);
}

std::string convert_utf32_to_utf8(std::string_view utf32) {
  std::u32string code_points(utf32.size() / 4, 0);
  std::memcpy(code_points.data(), utf32.data(), utf32.size());
  code_points.erase(code_points.find_last_not_of(U'\0') + 1);
  try {
    return std::filesystem::path(code_points).string();  // The only UTF-32 converter in std.
  } catch (const std::filesystem::filesystem_error&) {
    throw RowError("the text is not valid UTF-32");
  }
}

/// Reads a matrix of vectors, or a list of ids or documents.
class NpyReader final : public RowReader {
 public:
  NpyReader(const std::filesystem::path& path, const InputOptions& options)
      : RowReader(path, options, "row"), header_(NpyHeader::read(source_)) {
    options.required_role == vector_role ? initialize_matrix() : initialize_list();
    header_.is_fortran_order = header_.is_fortran_order && dim_ > 1 && row_count_ > 1;
    if (header_.is_fortran_order && !source_.size()) {
      source_.throw_file_error("is in Fortran order, which cannot be read from a pipe");
    }
    require_rows(source_, row_count_, get_row_bytes());
    data_start_ = source_.get_position();
  }

  std::optional<std::size_t> get_declared_row_count() const override { return row_count_; }
  std::uint64_t get_consumed_bytes() const override {
    return data_start_ + next_row_ * get_row_bytes();
  }

 private:
  std::size_t get_row_bytes() const { return dim_ * header_.item_bytes; }

  void initialize_matrix() {
    const auto& shape = header_.shape;
    if (shape.empty() || shape.size() > 2 || shape.back() < 1 || shape.back() > max_dim) {
      source_.throw_file_error(
          std::format("has shape {}, expected (rows, dim) with dim from 1 to {}",
                      header_.format_shape(), max_dim));
    }
    if (header_.kind == 'U') source_.throw_file_error("holds text, not vectors");
    if (header_.kind != 'f' && !options_.quantized) {
      source_.throw_file_error(
          "holds integers: pass --quantized ubinary, binary, int8 or uint8 to decode them, or "
          "--quantized none to import them unchanged");
    }
    row_count_ = shape.size() == 2 ? shape[0] : 1;
    dim_ = shape.back();
  }

  void initialize_list() {
    const auto& shape = header_.shape;
    if (shape.size() != 1 && !(shape.size() == 2 && shape[1] == 1)) {
      source_.throw_file_error("has shape " + header_.format_shape() +
                               ", expected one value for each row");
    }
    if (header_.kind != 'U' && (header_.kind == 'f' || options_.required_role != id_role)) {
      source_.throw_file_error("holds values of type " + quote_excerpt(header_.type) + ", not " +
                               (options_.required_role == id_role ? "integers or text" : "text"));
    }
    row_count_ = shape[0];
  }

  bool read(InputRow& row) override {
    if (next_row_ == row_count_) {
      if (!header_.is_fortran_order) require_end(source_);
      return false;
    }
    row_number_ = next_row_++;
    const std::string_view items = read_row_items();
    if (options_.required_role == vector_role) {
      row.vector.resize(dim_);
      visit_loader(header_, [&](auto load_item) {
        for (std::size_t i = 0; i < dim_; ++i)
          row.vector[i] = static_cast<float>(load_item(&items[i * header_.item_bytes]));
      });
    } else if (options_.required_role != id_role) {
      row.document = convert_utf32_to_utf8(items);
    } else if (header_.kind == 'U') {
      row.id = convert_utf32_to_utf8(items);
    } else {
      const IdKind kind = options_.id_kind == IdKind::string ? IdKind::string : IdKind::integer;
      visit_loader(header_, [&](auto load_item) {
        row.id = parse_id(std::to_string(load_item(&items.front())), kind);
      });
    }
    return true;
  }

  /// Returns the items of row `row_number_`, contiguous and little-endian.
  std::string_view read_row_items() {
    const std::size_t size = header_.item_bytes;
    if (header_.is_fortran_order) {
      if (row_number_ == block_first_row_ + block_row_count_) read_block();
      items_.resize(get_row_bytes());
      for (std::size_t i = 0; i < dim_; ++i) {
        std::copy_n(&block_[(i * block_row_count_ + row_number_ - block_first_row_) * size], size,
                    &items_[i * size]);
      }
    } else {
      items_ = take_row(source_, get_row_bytes());
    }
    for (auto item = items_.begin(); header_.is_big_endian && item != items_.end(); item += size)
      std::reverse(item, item + size);
    return items_;
  }

  void read_block() {
    block_first_row_ = row_number_;
    block_row_count_ = std::min(row_count_ - row_number_, block_bytes / get_row_bytes());
    block_.resize(block_row_count_ * get_row_bytes());
    const std::size_t column_bytes = block_row_count_ * header_.item_bytes;
    for (std::size_t i = 0; i < dim_; ++i) {
      source_.read_at(data_start_ + (i * row_count_ + row_number_) * header_.item_bytes,
                      {&block_[i * column_bytes], column_bytes});
    }
  }

  NpyHeader header_;
  std::size_t row_count_ = 0;
  std::size_t dim_ = 1;
  std::uint64_t data_start_ = 0;
  std::size_t next_row_ = 0;
  std::string items_;

  /// For Fortran order: a block of consecutive rows, in column-major order.
  std::vector<char> block_;
  std::size_t block_first_row_ = 0;
  std::size_t block_row_count_ = 0;
};

}  // namespace

std::unique_ptr<RowReader> open_npy(const std::filesystem::path& path, const InputOptions& options,
                                    Format /*format*/) {
  return std::make_unique<NpyReader>(path, options);
}

}  // namespace bitsieve::cli
