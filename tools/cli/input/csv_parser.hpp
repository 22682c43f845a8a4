#pragma once

#include <csv.h>

#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace bitsieve::cli {

/// Enough for `max_dim` vector components with one column each, plus other columns.
inline constexpr std::size_t max_columns = 20'000;

struct CsvDialect {
  char separator = ',';
  bool has_quotes = true;
  /// Spaces around an unquoted field are padding. PostgreSQL and pandas treat them as content.
  bool is_padded = false;
};

class CsvRecord {
 public:
  /// Returns the line on which the record begins.
  std::size_t get_line_number() const { return line_; }
  std::size_t size() const { return fields_.size(); }

  /// Returns an empty view if `column` is beyond the last field.
  std::string_view operator[](std::size_t column) const;
  /// Whether the field is absent or empty without quotes.
  bool is_null(std::size_t column) const { return column >= size() || fields_[column].is_null; }
  bool is_quoted(std::size_t column) const { return column < size() && fields_[column].is_quoted; }
  std::vector<std::string_view> get_fields() const;
  /// Returns the field count, excluding trailing blank fields.
  std::size_t count_used_fields() const;

 private:
  friend class CsvParser;

  struct Field {
    /// The offset in `text_` at which the field ends.
    std::size_t end;
    bool is_null;
    bool is_quoted;
  };

  std::size_t line_ = 1;
  std::string text_;
  std::vector<Field> fields_;
};

/// A wrapper of libcsv that adds line numbers and size limits, and skips blank records.
class CsvParser {
 public:
  /// The recommended size of the argument of `feed`.
  static constexpr std::size_t chunk_bytes = 512 << 10;

  /// Misplaced quotes are accepted in the first `lenient_record_count` records.
  explicit CsvParser(CsvDialect dialect, std::size_t lenient_record_count = 0);
  CsvParser(const CsvParser&) = delete;
  CsvParser& operator=(const CsvParser&) = delete;
  ~CsvParser();

  /// These append to `get_records()`. They do nothing after a syntax error.
  void feed(std::string_view text);
  void finish();

  std::deque<CsvRecord>& get_records() { return records_; }

  /// Returns the syntax error in the record that begins at `get_line_number()`, or an empty view.
  std::string_view get_error() const { return error_; }
  std::size_t get_line_number() const { return record_.line_; }

 private:
  static void handle_field_end(void* text, std::size_t size, void* self);
  static void handle_record_end(int terminator, void* self);

  void parse(std::string_view text);
  /// A fast path for vectors, because libcsv parses byte by byte. If a field begins with "[" and
  /// has no CSV syntax before "]", that text is copied without libcsv. Returns the rest of `line`.
  std::string_view parse_bracketed_lists(std::string_view line);

  csv_parser parser_{};
  CsvDialect dialect_;
  /// The start of the current field is in `record_`, and libcsv holds only its opening bracket.
  bool has_copied_list_ = false;
  /// The next field that libcsv reports was quoted. It publishes that state only between calls, so
  /// `parse` ends a call after each quote.
  bool is_field_quoted_ = false;
  std::size_t lenient_record_count_;
  std::deque<CsvRecord> records_;
  CsvRecord record_;
  bool is_in_record_ = false;
  std::size_t record_bytes_ = 0;
  std::size_t line_ = 1;
  std::string_view error_;
};

/// Returns up to `count` records from the start of `sample`, ignoring syntax errors.
std::vector<CsvRecord> parse_first_records(std::string_view sample, CsvDialect dialect,
                                           std::size_t count);

}  // namespace bitsieve::cli
