#pragma once

#include "dequantizer.hpp"
#include "metadata.hpp"
#include "row_reader.hpp"

namespace bitsieve::cli {

/// Returns the path of the sidecar file with the ids, documents and metadata for `npy_path`.
/// `export` writes it, and `Input` reads it by default.
std::filesystem::path get_sidecar_path(const std::filesystem::path& npy_path);

/// A batch of input rows. `row_numbers` holds each row's `InputRow::number`. `ids` is empty if the
/// file has no ids.
struct Rows {
  std::vector<Id> ids;
  std::vector<float> vectors;
  std::vector<std::optional<std::string>> documents;
  std::vector<std::optional<std::string>> metadata;
  std::vector<std::size_t> row_numbers;

  std::size_t size() const { return row_numbers.size(); }
};

/// Reads a file of vectors, merged with its sidecar files of ids, documents and metadata.
class Input {
 public:
  /// Every vector must have `dim` dimensions, or without `dim`, as many as the first vector.
  Input(const std::filesystem::path& path, InputOptions options, std::optional<std::size_t> dim);

  /// Reads rows until it reaches `max_rows`, `max_bytes` or the end of the file.
  Rows read(std::size_t max_rows = -1, std::size_t max_bytes = -1);

  const RowReader& get_reader() const { return *reader_; }
  /// See `RowReader::get_notes`.
  const std::vector<std::string>& get_notes() const { return notes_; }

  /// Runs `call` on a batch with these `row_numbers`. An error about one row of the batch is
  /// rethrown with that row's location in the file.
  template <typename Call>
  auto call_with_row_locations(const std::vector<std::size_t>& row_numbers, Call call) const {
    try {
      return call();
    } catch (const Error& error) {
      const auto row = error.row();
      if (!row) throw;
      reader_->throw_row_error(row_numbers.at(*row), error.get_reason());
    }
  }

 private:
  struct Sidecar {
    ColumnRole role;
    std::unique_ptr<RowReader> reader;
  };

  void open_sidecar(const std::string& file, InputOptions options, ColumnRole role);
  bool read_row();
  void merge_sidecar_entry(const Sidecar& sidecar);
  void check_row();

  std::unique_ptr<RowReader> reader_;
  std::vector<Sidecar> sidecars_;
  std::vector<std::string> notes_;
  Dequantizer dequantizer_;
  std::optional<std::size_t> dim_;
  /// Names the source of `dim_` in error messages.
  const char* dim_origin_;
  /// Unset until the first row is read.
  std::optional<bool> has_ids_;
  std::size_t row_count_ = 0;
  InputRow row_;
  InputRow sidecar_entry_;
  MetadataBuilder metadata_;
};

}  // namespace bitsieve::cli
