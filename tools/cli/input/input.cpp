#include "input.hpp"

#include <format>

namespace bitsieve::cli {
namespace {

/// Whether `row` is an empty line, such as an editor leaves at the end of a list of documents.
bool is_blank(const InputRow& row) {
  return !row.id && !row.metadata && row.document && row.document->empty();
}

[[noreturn]] void throw_count_mismatch(const RowReader& sidecar, const std::string& entry_count,
                                       const RowReader& vector_reader,
                                       const std::string& row_count) {
  sidecar.get_source().throw_file_error(
      std::format("has {} entries, but {} has {} vectors", entry_count,
                  vector_reader.get_source().get_name(), row_count));
}

}  // namespace

std::filesystem::path get_sidecar_path(const std::filesystem::path& npy_path) {
  return std::filesystem::path(npy_path).replace_extension(".table.jsonl");
}

Input::Input(const std::filesystem::path& path, InputOptions options,
             std::optional<std::size_t> dim)
    : dequantizer_(options), dim_(dim), dim_origin_(dim ? "the database" : "the first row") {
  if (!options.format || options.format == Format::npy) {
    std::error_code ignored_error;
    if (options.table_file.empty() && infer_format(path) == Format::npy &&
        std::filesystem::exists(get_sidecar_path(path), ignored_error)) {
      options.table_file = get_sidecar_path(path);
      notes_.push_back("ids, documents and metadata come from " + options.table_file);
    }
  }
  // A column flag applies only to the file that supplies that role.
  InputOptions vector_file_options = options;
  const bool has_table = !options.table_file.empty();
  if (has_table || !options.ids_file.empty())
    vector_file_options.role_column_names[id_role].reset();
  if (has_table || !options.documents_file.empty())
    vector_file_options.role_column_names[document_role].reset();
  if (has_table) vector_file_options.role_column_names[metadata_role].reset();
  reader_ = RowReader::open(path, vector_file_options);
  open_sidecar(options.table_file, options, metadata_role);
  open_sidecar(options.ids_file, options, id_role);
  open_sidecar(options.documents_file, options, document_role);
  const auto add_notes = [this](const RowReader& reader) {
    notes_.insert(notes_.end(), reader.get_notes().begin(), reader.get_notes().end());
  };
  add_notes(*reader_);
  if (has_table) add_notes(*sidecars_[0].reader);
}

void Input::open_sidecar(const std::string& file, InputOptions options, ColumnRole role) {
  if (file.empty()) return;
  options.format =
      file == "-" && role != metadata_role ? std::optional(Format::lines) : std::nullopt;
  options.required_role = role;
  options.columns.clear();
  for (std::size_t other_role = 0; other_role < role_count; ++other_role) {
    if (other_role != role && (other_role == vector_role || role != metadata_role))
      options.role_column_names[other_role].reset();
  }
  // A missing or extra entry misaligns all later rows, so count the entries before any write.
  if (const auto row_count = reader_->get_declared_row_count();
      row_count && std::filesystem::is_regular_file(file)) {
    const auto counting_reader = RowReader::open(file, options);
    std::size_t entry_count = 0;
    for (std::size_t entry_number = 1; counting_reader->read_row(sidecar_entry_); ++entry_number) {
      if (entry_number <= *row_count || !is_blank(sidecar_entry_)) entry_count = entry_number;
    }
    if (entry_count != row_count)
      throw_count_mismatch(*counting_reader, std::to_string(entry_count), *reader_,
                           std::to_string(*row_count));
  }
  sidecars_.push_back({role, RowReader::open(file, options)});
}

void Input::merge_sidecar_entry(const Sidecar& sidecar) {
  if (!sidecar.reader->read_row(sidecar_entry_))
    throw_count_mismatch(*sidecar.reader, std::to_string(row_count_), *reader_, "more");
  if (sidecar.role != document_role && sidecar_entry_.id) row_.id = std::move(sidecar_entry_.id);
  if (sidecar.role != id_role && sidecar_entry_.document)
    row_.document = std::move(sidecar_entry_.document);
  if (sidecar.role == metadata_role && sidecar_entry_.metadata) {
    if (row_.metadata) metadata_.add_object(*row_.metadata);
    metadata_.add_object(*sidecar_entry_.metadata);
    row_.metadata = metadata_.take();
  }
}

void Input::check_row() {
  if (!dim_) dim_ = row_.vector.size();
  if (row_.vector.size() != dim_) {
    throw RowError("the vector has {} dimensions, but {} has {}", row_.vector.size(), dim_origin_,
                   *dim_);
  }
  if (!has_ids_) has_ids_ = row_.id.has_value();
  if (row_.id.has_value() != has_ids_) {
    throw RowError("{}", row_.id ? "the row has an id, but earlier rows have none"
                                 : "the row has no id, but earlier rows have one");
  }
}

bool Input::read_row() {
  if (!reader_->read_row(row_)) {
    for (const Sidecar& sidecar : sidecars_) {
      while (sidecar.reader->read_row(sidecar_entry_)) {
        if (!is_blank(sidecar_entry_))
          throw_count_mismatch(*sidecar.reader, "more", *reader_, std::to_string(row_count_));
      }
    }
    return false;
  }
  try {
    for (const Sidecar& sidecar : sidecars_) merge_sidecar_entry(sidecar);
    dequantizer_.apply(row_.vector);
    check_row();
  } catch (const RowError& error) {
    reader_->throw_row_error(row_.number, error.what());
  }
  ++row_count_;
  return true;
}

Rows Input::read(std::size_t max_rows, std::size_t max_bytes) {
  Rows rows;
  // A full batch is likely to be followed by another.
  if (row_count_ > 0) {
    rows.vectors.reserve(std::min(std::min(max_rows, row_count_) * dim_.value_or(0),
                                  max_bytes / sizeof(float) + max_dim));
  }
  for (std::size_t bytes = 0; rows.size() < max_rows && bytes < max_bytes && read_row();) {
    bytes += row_.vector.size() * sizeof(float) + (row_.document ? row_.document->size() : 0) +
             (row_.metadata ? row_.metadata->size() : 0);
    if (row_.id) rows.ids.push_back(std::move(*row_.id));
    rows.vectors.insert(rows.vectors.end(), row_.vector.begin(), row_.vector.end());
    rows.documents.push_back(std::move(row_.document));
    rows.metadata.push_back(std::move(row_.metadata));
    rows.row_numbers.push_back(row_.number);
  }
  return rows;
}

}  // namespace bitsieve::cli
