#include <csv.h>

#include <format>

#include "commands.hpp"
#include "input/csv_layout.hpp"
#include "input/input.hpp"
#include "output.hpp"
#include "output_file.hpp"
#include "progress_line.hpp"

namespace bitsieve::cli {
namespace {

/// The batch is small because one document may have 64 MiB.
constexpr std::size_t export_batch_rows = 32;

bool is_standard_output(const std::string& path) { return path == "-" || path == "/dev/stdout"; }

std::string quote_csv_field(std::string_view text) {
  std::string field(2 * text.size() + 2, '\0');
  field.resize(csv_write(field.data(), field.size(), text.data(), text.size()));
  return field;
}

/// Text is always quoted, so that an empty document differs from a missing one.
std::string format_csv_line(const Record& record, char separator, bool escapes_formulas) {
  const auto format_text = [escapes_formulas](const std::string& value) {
    return quote_csv_field(escapes_formulas && needs_formula_escape(value) ? "'" + value : value);
  };
  const auto* string_id = std::get_if<std::string>(&record.id);
  return (string_id ? format_text(*string_id) : format_id(record.id)) + separator + '"' +
         format_vector(record.vector) + '"' + separator +
         (record.document ? format_text(*record.document) : "") + separator +
         (record.metadata ? quote_csv_field(*record.metadata) : "") + '\n';
}

/// The header has the same length for every shape, so it can be rewritten in place.
std::string format_npy_header(std::size_t row_count, std::size_t dim) {
  constexpr std::size_t header_bytes = 128;
  std::string header("\x93NUMPY\x01\0", 8);
  // The length field excludes the first 10 bytes: the magic string, the version and itself.
  header += {static_cast<char>(header_bytes - 10), '\0'};
  header += std::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}",
                        row_count, dim);
  header.resize(header_bytes - 1, ' ');
  return header + '\n';
}

Format get_output_format(const Arguments& arguments) {
  const auto format =
      arguments.input.format ? arguments.input.format : infer_format(arguments.destination);
  for (const Format supported_format : {Format::jsonl, Format::csv, Format::tsv, Format::npy}) {
    if (format == supported_format) return supported_format;
  }
  throw Error(ErrorCode::invalid_argument,
              arguments.destination +
                  " has no supported export format: pass --format, or use a name that ends in "
                  ".jsonl, .csv, .tsv or .npy");
}

class Exporter {
 public:
  Exporter(const Arguments& arguments, Format format)
      : format_(format),
        escapes_formulas_(!arguments.verbatim),
        file_(arguments.destination, arguments.database) {
    if (!arguments.input.table_file.empty()) {
      if (format != Format::npy || infer_format(arguments.input.table_file) != Format::jsonl) {
        throw Error(ErrorCode::invalid_argument,
                    "--table must name a .jsonl file, and requires the npy format");
      }
      table_.emplace(arguments.input.table_file, arguments.database);
    } else if (format == Format::npy && infer_format(arguments.destination) == Format::npy) {
      table_.emplace(get_sidecar_path(arguments.destination), arguments.database);
    }
  }

  /// `row_count` is an estimate, because a concurrent write may follow the count.
  void write_header(std::size_t row_count, std::size_t dim, bool has_string_ids) {
    if (format_ == Format::npy) {
      file_.write(written_npy_header_ = format_npy_header(row_count, dim));
    } else if (format_ != Format::jsonl) {
      file_.write(
          ExportHeaderFlags{has_string_ids, escapes_formulas_}.format_header(get_separator()) +
          '\n');
    }
  }

  void write(const Record& record) {
    if (format_ == Format::npy) {
      const std::span vector(record.vector);
      file_.write({reinterpret_cast<const char*>(vector.data()), vector.size_bytes()});
      if (table_) table_->write(format_record_line(record, false));
    } else {
      file_.write(format_ == Format::jsonl
                      ? format_record_line(record)
                      : format_csv_line(record, get_separator(), escapes_formulas_));
    }
  }

  void commit(std::size_t row_count, std::size_t dim) {
    const std::string header = format_npy_header(row_count, dim);
    if (format_ == Format::npy && header != written_npy_header_ && !file_.rewrite_start(header)) {
      throw Error(ErrorCode::io_error,
                  "the row count changed after the .npy header was written: run the export again");
    }
    if (table_) table_->commit();
    file_.commit();
  }

 private:
  char get_separator() const { return format_ == Format::tsv ? '\t' : ','; }

  Format format_;
  bool escapes_formulas_;
  OutputFile file_;
  /// The sidecar file for the ids, documents and metadata of a .npy export.
  std::optional<OutputFile> table_;
  std::string written_npy_header_;
};

}  // namespace

void run_export(const Arguments& arguments) {
  const bool prints_rows =
      is_standard_output(arguments.destination) || is_standard_output(arguments.input.table_file);
  const Format format = get_output_format(arguments);
  const Database database = open_readonly(arguments);
  const std::size_t expected_row_count = database.count(arguments.search.where);
  Cursor cursor = database.scan(arguments.search.where);
  std::vector<Record> records = cursor.next(export_batch_rows);
  const std::size_t dim = records.empty() ? database.dim() : records[0].vector.size();

  if (!prints_rows) defer_interrupts();
  Exporter exporter(arguments, format);
  exporter.write_header(expected_row_count, dim, database.get_settings().id_kind == IdKind::string);
  std::size_t row_count = 0;
  for (ProgressLine progress_line(prints_rows); !records.empty();
       records = cursor.next(export_batch_rows)) {
    throw_if_interrupted();
    for (const Record& record : records) exporter.write(record);
    row_count += records.size();
    progress_line.show("exporting", row_count,
                       static_cast<double>(row_count) / std::max(row_count, expected_row_count));
  }
  exporter.commit(row_count, dim);
  if (!prints_rows) print_report(std::format(R"({{"exported":{}}})", row_count), arguments.json);
}

}  // namespace bitsieve::cli
