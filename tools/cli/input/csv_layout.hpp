#pragma once

#include "csv_parser.hpp"
#include "input_options.hpp"
#include "source.hpp"

namespace bitsieve::cli {

/// The meaning of a backslash in a file's fields.
enum class Backslashes : std::uint8_t {
  text,
  escapes,  ///< As in PostgreSQL's text format.
  unknown,  ///< The sample is consistent with both `text` and `escapes`.
};

/// Two flags that `export` encodes in its header row, by quoting a name that needs no quotes.
struct ExportHeaderFlags {
  /// Encoded by quoting "id". All ids are strings, even those that look like integers.
  bool has_string_ids = false;
  /// Encoded by quoting "document". An id or document that satisfies `needs_formula_escape` is
  /// prefixed with an apostrophe.
  bool escapes_formulas = false;

  /// Returns the header row, without a line break.
  std::string format_header(char separator) const;
};

/// Whether a spreadsheet would evaluate `text` as a formula, ignoring leading apostrophes.
bool needs_formula_escape(std::string_view text);

/// The dialect and header of a table.
struct CsvLayout {
  CsvDialect dialect;
  Backslashes backslashes = Backslashes::text;
  ExportHeaderFlags export_flags;
  /// Whether every field is quoted, in which case "" denotes a missing value.
  bool quotes_all = false;
  /// The number of title and header records before the first row.
  std::size_t leading_record_count = 0;
  std::size_t header_line = 1;
  /// The column names. It is empty only for a file without records.
  std::vector<std::string> names;
};

/// Detects the layout from the start of `source`, without consuming it.
CsvLayout detect_csv_layout(Source& source, const InputOptions& options, Format format);

/// A range of consecutive columns.
struct ColumnRun {
  std::size_t first = 0;
  std::size_t size = 0;
};

/// Returns the longest run of names such as 0, 1, 2 or emb_1, emb_2, which hold one vector
/// component each.
ColumnRun find_numbered_columns(std::span<const std::string_view> names,
                                const InputOptions& options);

/// Decodes PostgreSQL's escapes. Returns nullopt if `field` has one that PostgreSQL never writes.
std::optional<std::string> unescape_postgres(std::string_view field);

}  // namespace bitsieve::cli
