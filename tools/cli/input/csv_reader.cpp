#include <algorithm>
#include <format>
#include <set>

#include "cell_types.hpp"
#include "column_profile.hpp"
#include "csv_layout.hpp"
#include "metadata.hpp"
#include "row_reader.hpp"

namespace bitsieve::cli {
namespace {

// Column types are inferred from a sample with these limits.
constexpr std::size_t type_sample_records = 1000;
constexpr std::size_t type_sample_bytes = 16 << 20;

class CsvReader final : public RowReader {
 public:
  CsvReader(const std::filesystem::path& path, const InputOptions& options, Format format)
      : RowReader(path, options, "line"),
        layout_((source_.skip_byte_order_mark(), detect_csv_layout(source_, options, format))),
        parser_(layout_.dialect, layout_.leading_record_count) {
    while (get_records().size() < layout_.leading_record_count + type_sample_records &&
           source_.get_position() < type_sample_bytes && parse_more()) {
    }
    for (std::size_t i = 0; i < layout_.leading_record_count && !get_records().empty(); ++i)
      get_records().pop_front();
    if (layout_.names.empty()) return;
    try {
      assign_columns();
    } catch (const RowError& error) {
      throw_row_error(layout_.header_line, error.what());
    }
  }

 private:
  struct MetadataColumn {
    std::size_t column;
    std::string name;
    CellType type;
    /// Whether a flag declared `type`, in which case quotes do not affect it.
    bool is_declared;
  };

  std::deque<CsvRecord>& get_records() { return parser_.get_records(); }

  bool parse_more() {
    if (is_at_end_ || !parser_.get_error().empty()) return false;
    const std::string_view chunk = source_.take(CsvParser::chunk_bytes);
    is_at_end_ = chunk.empty();
    is_at_end_ ? parser_.finish() : parser_.feed(chunk);
    return true;
  }

  /// Whether `record` repeats the header, as happens in concatenated files.
  bool is_repeated_header(const CsvRecord& record) const {
    for (std::size_t column = 0; column < layout_.names.size(); ++column) {
      std::string_view name = record[column];
      if (name.starts_with(byte_order_mark)) name.remove_prefix(byte_order_mark.size());
      if (trim_whitespace(name) != layout_.names[column]) return false;
    }
    // A single name or numeric names could equal a row of data.
    return layout_.names.size() > 1 && !parse_number(layout_.names[0]);
  }

  void assign_columns() {
    std::erase_if(get_records(),
                  [&](const CsvRecord& record) { return is_repeated_header(record); });
    quotes_mark_text_ = std::ranges::any_of(get_records(), has_unquoted_value);
    // pandas writes its index as a first column without a name.
    std::vector<std::string> names = layout_.names;
    if (names[0].empty() || names[0] == "Unnamed: 0") {
      names[0] = is_listed(names, "index") ? "level_0" : "index";
      has_default_index_ = is_first_column_sequential();
    }
    const std::vector<std::string_view> views(names.begin(), names.end());
    role_columns_ = find_role_columns(views, options_);
    if (!role_columns_[vector_role] && options_.required_role == vector_role) {
      vector_columns_ = find_numbered_columns(views, options_);
    }
    for (std::size_t role = 0; role < role_count; ++role) {
      const std::string name = options_.role_column_names[role].value_or("");
      if (!name.empty() && !role_columns_[role] &&
          (role != vector_role || vector_columns_.size == 0))
        throw RowError("the header has no column {}", quote_excerpt(name));
    }
    std::set<std::string_view> unique_names;
    for (std::size_t column = has_default_index_ ? 1 : 0; column < names.size(); ++column) {
      const std::string& name = names[column];
      if (!is_utf8(name)) throw RowError("the text is not valid UTF-8");
      if (get_column_role(role_columns_, column) != role_count ||
          column - vector_columns_.first < vector_columns_.size ||
          is_listed(options_.skipped_columns, name)) {
        continue;
      }
      if (!name.empty() && !unique_names.insert(name).second) {
        throw RowError("the name {} occurs twice", quote_excerpt(name));
      }
      const std::optional<CellType> declared_type = get_declared_type(name);
      metadata_columns_.push_back(
          {column, name.empty() ? std::format("column {}", column + 1) : name,
           declared_type ? *declared_type : infer_type(column), declared_type.has_value()});
    }
    id_kind_ = get_known_id_kind(options_);
    if (const auto column = role_columns_[id_role]; column && id_kind_ == IdKind::unset) {
      const bool has_string_ids =
          std::any_of(get_records().begin(), get_records().end(), [&](const auto& row) {
            return !trim_whitespace(row[*column]).empty() &&
                   (is_marked_as_text(row, *column) || !parse_integer_id(row[*column]));
          });
      id_kind_ =
          has_string_ids || layout_.export_flags.has_string_ids ? IdKind::string : IdKind::integer;
    }
  }

  bool is_first_column_sequential() {
    std::int64_t expected = 0;
    return std::all_of(get_records().begin(), get_records().end(), [&](const CsvRecord& record) {
      if (record[0] == "0") expected = 0;  // The index restarts in concatenated data frames.
      return parse_integer(record[0]) == expected++;
    });
  }

  static bool has_unquoted_value(const CsvRecord& record) {
    for (std::size_t column = 0; column < record.size(); ++column) {
      if (!record.is_quoted(column) && record[column] != "\\N" && !is_missing(record[column]))
        return true;
    }
    return false;
  }

  bool is_marked_as_text(const CsvRecord& record, std::size_t column) const {
    return quotes_mark_text_ && record.is_quoted(column);
  }

  std::optional<CellType> get_declared_type(std::string_view name) const {
    const bool is_text = is_listed(options_.text_columns, name);
    const bool is_number = is_listed(options_.number_columns, name);
    const bool is_boolean = is_listed(options_.boolean_columns, name);
    if (is_text + is_number + is_boolean > 1) {
      throw RowError(
          "column {} is in more than one of --text-columns, --number-columns and --boolean-columns",
          quote_excerpt(name));
    }
    if (is_text) return CellType::text;
    if (is_number) return CellType::number;
    if (is_boolean) return CellType::boolean;
    return std::nullopt;
  }

  CellType infer_type(std::size_t column) {
    ColumnProfile profile(layout_.dialect.separator, quotes_mark_text_);
    for (const CsvRecord& record : get_records()) {
      const std::string_view field = record[column];
      if (field == "\\N" || trim_whitespace(field).empty()) continue;
      const bool has_escapes = layout_.backslashes == Backslashes::escapes;
      const auto unescaped_field = has_escapes ? unescape_postgres(field) : std::nullopt;
      profile.add_cell(unescaped_field ? *unescaped_field : field, record.is_quoted(column),
                       record.get_line_number());
    }
    const InferredType inferred_type = profile.infer_type(layout_.names[column]);
    if (!inferred_type.note.empty()) {
      notes_.push_back(
          std::format("{}: {}", format_location(inferred_type.line), inferred_type.note));
    }
    return inferred_type.type;
  }

  /// Returns nullopt for a missing value. The view is valid until the next call.
  std::optional<std::string_view> read_cell(const CsvRecord& record,
                                            std::optional<std::size_t> column) {
    if (!column) return std::nullopt;
    const std::string_view field = record[*column];
    if (!is_utf8(field)) throw RowError("the text is not valid UTF-8");
    const bool has_escapes = layout_.backslashes == Backslashes::escapes;
    if (field.empty() && !has_escapes && (record.is_null(*column) || layout_.quotes_all))
      return std::nullopt;
    if (layout_.export_flags.escapes_formulas && field.starts_with('\'') &&
        needs_formula_escape(field))
      return field.substr(1);
    if (layout_.backslashes == Backslashes::text || field.find('\\') == std::string_view::npos)
      return field;
    auto unescaped_field = unescape_postgres(field);
    if (!has_escapes && (unescaped_field || field == "\\N")) {
      throw RowError(
          "{} has a backslash: pass --format postgres if PostgreSQL's text format escaped it, or "
          "--format tsv to keep it",
          quote_excerpt(field));
    }
    if (field == "\\N") return std::nullopt;
    if (!has_escapes) return field;
    if (!unescaped_field)
      throw RowError("{} has an escape that PostgreSQL does not write", quote_excerpt(field));
    return unescaped_buffer_ = std::move(*unescaped_field);
  }

  bool read(InputRow& row) override {
    for (;;) {
      while (get_records().empty() && parse_more()) {
      }
      if (get_records().empty()) {
        row_number_ = parser_.get_line_number();
        if (!parser_.get_error().empty()) throw RowError("{}", parser_.get_error());
        return false;
      }
      const CsvRecord record = std::move(get_records().front());
      get_records().pop_front();
      row_number_ = record.get_line_number();
      if (is_repeated_header(record)) continue;
      read_record(record, row);
      return true;
    }
  }

  void read_record(const CsvRecord& record, InputRow& row) {
    std::size_t named_column_count = layout_.names.size();
    while (named_column_count > 0 && layout_.names[named_column_count - 1].empty())
      --named_column_count;
    if (record.size() < named_column_count || record.count_used_fields() > layout_.names.size()) {
      throw RowError("the record has {} fields, but there are {} columns", record.size(),
                     named_column_count);
    }
    if (const auto text = read_cell(record, role_columns_[id_role]); text && !text->empty()) {
      row.id = parse_id(*text, id_kind_);
    } else if (role_columns_[id_role]) {
      throw RowError("the id is empty");
    }
    if (const auto text = read_cell(record, role_columns_[vector_role]))
      parse_vector(*text, row.vector);
    for (std::size_t i = 0; i < vector_columns_.size; ++i)
      row.vector.push_back(parse_component(record[vector_columns_.first + i], i));
    if (row.vector.empty() && options_.required_role == vector_role)
      throw RowError("the vector is empty");
    if (const auto text = read_cell(record, role_columns_[document_role])) row.document = *text;
    if (const auto text = read_cell(record, role_columns_[metadata_role]);
        text && !is_missing(*text)) {
      metadata_.add_object(*text);
    }
    for (MetadataColumn& field : metadata_columns_) {
      if (const auto text = read_cell(record, field.column)) {
        add_field(field, *text, !field.is_declared && is_marked_as_text(record, field.column));
      }
    }
    row.metadata = metadata_.take();
  }

  float parse_component(std::string_view field, std::size_t position) const {
    if (position == max_dim) throw RowError("the vector has more than {} dimensions", max_dim);
    auto number = parse_number(trim_whitespace(field));
    if (!number && layout_.dialect.separator == ';') {
      number =
          parse_number(convert_cell_to_json(field, CellType::decimal_comma_number).value_or(""));
    }
    if (number) return static_cast<float>(*number);
    throw RowError("the vector has no number at position {}: {}", position, quote_excerpt(field));
  }

  void add_field(MetadataColumn& field, std::string_view text, bool has_text_quotes) {
    if (field.type != CellType::text && is_missing(text)) return;
    if (field.type == CellType::timestamp) {
      // Timestamps are stored as text, so other text does not change the type of the field.
      const auto json = has_text_quotes ? std::nullopt : convert_cell_to_json(text, field.type);
      return metadata_.add_field(field.name,
                                 json ? *json : *convert_cell_to_json(text, CellType::text));
    }
    CellType type = widen_cell_type(field.type, text, layout_.dialect.separator);
    // The sample had no value in this column, and a single t or f may be text.
    if (field.type == CellType::unknown && is_boolean_letter(text)) type = CellType::text;
    if (has_text_quotes && type != CellType::compound) type = CellType::text;
    if (field.type == CellType::unknown || type != CellType::text) field.type = type;
    const auto json = type == field.type ? convert_cell_to_json(text, type) : std::nullopt;
    if (!json && field.is_declared) {
      throw RowError("{} in column {} is not a {}", quote_excerpt(text), quote_excerpt(field.name),
                     field.type == CellType::boolean ? "boolean" : "number");
    }
    if (!json) {
      throw RowError(
          "{} is not of the type that column {} has in earlier rows; to keep that column as text, "
          "list it in --text-columns",
          quote_excerpt(text), quote_excerpt(field.name));
    }
    metadata_.add_field(field.name, *json);
  }

  CsvLayout layout_;
  CsvParser parser_;
  bool is_at_end_ = false;

  RoleColumns role_columns_;
  /// The columns that hold one vector component each, if no single column holds the vector.
  ColumnRun vector_columns_;
  std::vector<MetadataColumn> metadata_columns_;
  /// Whether the first column is pandas' default index (0, 1, 2, ...), which is not imported.
  bool has_default_index_ = false;
  /// Whether a quoted cell is text. This is true if the sample also has an unquoted value.
  bool quotes_mark_text_ = false;
  IdKind id_kind_ = IdKind::unset;

  MetadataBuilder metadata_;
  std::string unescaped_buffer_;
};

}  // namespace

std::unique_ptr<RowReader> open_csv(const std::filesystem::path& path, const InputOptions& options,
                                    Format format) {
  return std::make_unique<CsvReader>(path, options, format);
}

}  // namespace bitsieve::cli
