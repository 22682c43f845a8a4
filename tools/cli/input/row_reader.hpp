#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "bitsieve/error.hpp"
#include "input_options.hpp"
#include "source.hpp"
#include "text.hpp"

namespace bitsieve::cli {

struct InputRow {
  std::optional<Id> id;
  std::vector<float> vector;
  std::optional<std::string> document;
  std::optional<std::string> metadata;
  /// The line or row number in the file; see `RowReader::format_location`.
  std::size_t number = 0;
};

/// Streams the rows of one file.
class RowReader {
 public:
  static std::unique_ptr<RowReader> open(const std::filesystem::path& path,
                                         const InputOptions& options);

  virtual ~RowReader() = default;

  /// Reads the next row into `row`, or returns false at the end. Throws for a malformed row, with
  /// its location.
  bool read_row(InputRow& row);

  /// Returns the row count, if the file's header or size determines it.
  virtual std::optional<std::size_t> get_declared_row_count() const { return std::nullopt; }
  virtual std::uint64_t get_consumed_bytes() const { return source_.get_position(); }

  /// Returns notes about inferred types that the user may not expect.
  const std::vector<std::string>& get_notes() const { return notes_; }
  const Source& get_source() const { return source_; }

  /// Returns text such as "day1.jsonl, line 7". This and `throw_row_error` are thread-safe.
  std::string format_location(std::size_t number) const;
  [[noreturn]] void throw_row_error(std::size_t number, const std::string& reason) const;

 protected:
  /// `unit` is what `row_number_` counts: "line", from 1, or "row", from 0.
  RowReader(const std::filesystem::path& path, InputOptions options, const char* unit)
      : source_(path), options_(std::move(options)), row_number_unit_(unit) {}

  /// Sets `row_number_`, then reads into the empty `row`. Returns false at the end. Throws
  /// `RowError`.
  virtual bool read(InputRow& row) = 0;

  Source source_;
  const InputOptions options_;
  std::size_t row_number_ = 0;
  std::vector<std::string> notes_;

 private:
  const char* row_number_unit_;
};

// Each reader has one factory function. It takes `format` separately, because `options.format` may
// be unset.
using OpenReader = std::unique_ptr<RowReader>(const std::filesystem::path& path,
                                              const InputOptions& options, Format format);
OpenReader open_json_lines, open_csv, open_npy, open_fvecs_fbin, open_hnswlib, open_lines;

}  // namespace bitsieve::cli
