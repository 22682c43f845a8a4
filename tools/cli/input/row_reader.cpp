#include "row_reader.hpp"

#include <format>

namespace bitsieve::cli {

std::unique_ptr<RowReader> RowReader::open(const std::filesystem::path& path,
                                           const InputOptions& options) {
  const auto known_format = options.format ? options.format : infer_format(path);
  const bool is_list = options.required_role == id_role || options.required_role == document_role;
  if (!known_format && !is_list) {
    Source source(path);
    if (source.size() || std::filesystem::is_directory(path))
      source.peek(1);  // A read error takes precedence.
    source.throw_file_error(
        "has an unknown format: pass --format, or use a name that ends in .jsonl, .csv, .tsv, "
        ".npy, "
        ".fvecs, .fbin or .hnsw");
  }
  switch (const Format format = known_format.value_or(Format::lines)) {
    case Format::jsonl:
      return open_json_lines(path, options, format);
    case Format::csv:
    case Format::tsv:
    case Format::postgres:
      return open_csv(path, options, format);
    case Format::npy:
      return open_npy(path, options, format);
    case Format::fvecs:
    case Format::fbin:
      return open_fvecs_fbin(path, options, format);
    case Format::hnswlib:
      return open_hnswlib(path, options, format);
    default:
      return open_lines(path, options, format);
  }
}

bool RowReader::read_row(InputRow& row) {
  row.id.reset();
  row.vector.clear();
  row.document.reset();
  row.metadata.reset();
  try {
    if (!read(row)) return false;
    if (row.id) row.id = convert_id(std::move(*row.id), options_.id_kind);
    if (options_.required_role == id_role && !row.id) throw RowError("the row has no id");
    if (options_.required_role == vector_role && row.vector.empty()) {
      throw RowError("the row has no \"vector\"; pass --vector-column if it has another name");
    }
  } catch (const RowError& error) {
    throw_row_error(row_number_, error.what());
  }
  row.number = row_number_;
  return true;
}

std::string RowReader::format_location(std::size_t number) const {
  return std::format("{}, {} {}", source_.get_name(), row_number_unit_, number);
}

void RowReader::throw_row_error(std::size_t number, const std::string& reason) const {
  throw Error(ErrorCode::invalid_argument, format_location(number) + ": " + reason);
}

}  // namespace bitsieve::cli
