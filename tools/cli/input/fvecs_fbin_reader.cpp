#include <format>

#include "binary.hpp"
#include "row_reader.hpp"

namespace bitsieve::cli {
namespace {

/// In .fvecs, each row begins with its dimension. In .fbin, the file begins with the number of
/// rows and the dimension. All of these are 32-bit integers, and the rest is float32.
class FvecsFbinReader final : public RowReader {
 public:
  FvecsFbinReader(const std::filesystem::path& path, const InputOptions& options, Format format)
      : RowReader(path, options, "row"), prefix_bytes_(format == Format::fvecs ? 4 : 0) {
    const std::string_view header = format == Format::fvecs ? source_.peek(4) : source_.take(8);
    if (header.empty() && format == Format::fvecs) return;
    if (header.size() + prefix_bytes_ < 8) source_.throw_file_error("is truncated");
    dim_ = load<std::uint32_t>(&header[header.size() - 4]);
    if (dim_ < 1 || dim_ > max_dim) {
      source_.throw_file_error(
          std::format("declares {} dimensions, expected 1 to {}", dim_, max_dim));
    }
    if (format == Format::fbin) {
      row_count_ = load_prefix<std::uint32_t>(header);
    } else if (const auto size = source_.size()) {
      row_count_ = *size / get_row_bytes();
      if (*size % get_row_bytes() != 0) {
        source_.throw_file_error(
            std::format("is truncated, or its rows do not all have {} dimensions", dim_));
      }
    }
    if (row_count_) require_rows(source_, *row_count_, get_row_bytes());
  }

  std::optional<std::size_t> get_declared_row_count() const override { return row_count_; }

 private:
  std::size_t get_row_bytes() const { return prefix_bytes_ + dim_ * sizeof(float); }

  bool read(InputRow& row) override {
    if (row_count_ ? next_row_ == row_count_ : source_.peek(1).empty()) {
      require_end(source_);
      return false;
    }
    row_number_ = next_row_++;
    const std::string_view bytes = take_row(source_, get_row_bytes());
    if (prefix_bytes_ > 0 && load_prefix<std::uint32_t>(bytes) != dim_) {
      throw RowError("the row declares {} dimensions, but the first row has {}",
                     load_prefix<std::uint32_t>(bytes), dim_);
    }
    load_floats(bytes.substr(prefix_bytes_), row.vector);
    return true;
  }

  std::size_t prefix_bytes_;
  std::size_t dim_ = 0;
  std::optional<std::size_t> row_count_;
  std::size_t next_row_ = 0;
};

}  // namespace

std::unique_ptr<RowReader> open_fvecs_fbin(const std::filesystem::path& path,
                                           const InputOptions& options, Format format) {
  return std::make_unique<FvecsFbinReader>(path, options, format);
}

}  // namespace bitsieve::cli
