#include "csv_layout.hpp"

#include <algorithm>
#include <format>
#include <tuple>

#include "text.hpp"

namespace bitsieve::cli {
namespace {

constexpr std::size_t layout_sample_bytes = 4 << 20;
constexpr std::size_t max_leading_records = 30;
constexpr auto npos = std::string_view::npos;

bool is_vector(std::string_view field) {
  field = trim_whitespace(field);
  if (!field.starts_with('[') && !field.starts_with('{')) return false;
  try {
    std::vector<float> vector;
    parse_vector(field, vector);
    return !vector.empty();
  } catch (const RowError&) {
    return false;
  }
}

std::size_t count_numbers(std::span<const std::string_view> fields) {
  return std::count_if(fields.begin(), fields.end(),
                       [](std::string_view field) { return parse_number(trim_whitespace(field)); });
}

bool is_header(std::span<const std::string_view> fields, const InputOptions& options) {
  if (std::any_of(fields.begin(), fields.end(), is_vector)) return false;
  try {
    const RoleColumns role_columns = find_role_columns(fields, options);
    if (role_columns[options.required_role]) return true;
    if (options.required_role == metadata_role)
      return role_columns[id_role] || role_columns[document_role];
  } catch (const RowError&) {
    return true;  // `CsvReader` reports the error, with its line number.
  }
  const std::size_t number_count = count_numbers(fields);
  const std::size_t run_length = find_numbered_columns(fields, options).size;
  return options.required_role == vector_role && run_length > 0 &&
         (number_count == 0 || number_count == run_length);
}

bool is_data(std::span<const std::string_view> fields) {
  return std::any_of(fields.begin(), fields.end(), is_vector) ||
         (fields.size() > 1 &&
          count_numbers(fields) + 1 >= std::max<std::size_t>(fields.size(), 3));
}

/// Returns the index of the header in `records`. A candidate with the same field count as the
/// next record is preferred, because any other may be a title.
std::optional<std::size_t> find_header(const std::vector<CsvRecord>& records,
                                       const InputOptions& options) {
  std::optional<std::size_t> first_candidate;
  for (std::size_t i = 0; i < records.size(); ++i) {
    const auto fields = records[i].get_fields();
    if (is_header(fields, options)) {
      if (i + 1 == records.size() || records[i + 1].size() == fields.size()) return i;
      if (!first_candidate) first_candidate = i;
    } else if (is_data(fields)) {
      break;
    }
  }
  return first_candidate;
}

void set_header(const CsvRecord& header, std::size_t index, CsvLayout& layout) {
  layout.leading_record_count = index + 1;
  layout.header_line = header.get_line_number();
  layout.names.clear();
  for (const std::string_view name : header.get_fields())
    layout.names.emplace_back(trim_whitespace(name));
}

/// Infers from the header whether the file pads its fields and whether it quotes all of them.
void detect_padding_and_quoting(std::string_view sample, CsvLayout& layout) {
  const CsvDialect raw_dialect{layout.dialect.separator, false, false};
  for (const CsvRecord& record : parse_first_records(sample, raw_dialect, max_leading_records)) {
    if (record.get_line_number() != layout.header_line) continue;
    const auto names = record.get_fields();
    layout.dialect.is_padded = std::any_of(names.begin(), names.end(),
                                           [](auto name) { return name != trim_whitespace(name); });
    layout.quotes_all =
        std::all_of(names.begin(), names.end(), [](auto name) { return name.starts_with('"'); });
  }
}

/// Selects the separator that gives the earliest header, and among those the widest. Returns false
/// if none gives a header.
bool find_separator_and_header(std::string_view sample, std::string_view separators,
                               const InputOptions& options, CsvLayout& layout) {
  std::optional<std::pair<std::size_t, std::size_t>> best_rank;
  for (const char separator : separators) {
    const auto records = parse_first_records(sample, {separator, layout.dialect.has_quotes, true},
                                             max_leading_records);
    const auto index = find_header(records, options);
    if (!index) continue;
    const std::pair rank{records[*index].get_line_number(), max_columns - records[*index].size()};
    if (best_rank && rank >= *best_rank) continue;
    best_rank = rank;
    layout.dialect.separator = separator;
    set_header(records[*index], *index, layout);
  }
  return best_rank.has_value();
}

/// Returns `options.columns`, with the vector's name expanded into numbered names until there are
/// `field_count`.
std::vector<std::string> expand_vector_column(const InputOptions& options,
                                              std::size_t field_count) {
  std::vector<std::string> names = options.columns;
  const std::vector<std::string_view> views(names.begin(), names.end());
  const auto index = find_role_columns(views, options)[vector_role];
  if (!index || field_count <= names.size()) return names;
  const std::string prefix = names[*index];
  names.insert(names.begin() + *index, field_count - names.size(), "");
  for (std::size_t i = 0; i <= field_count - options.columns.size(); ++i)
    names[*index + i] = std::format("{}{}", prefix, i);
  return names;
}

void assign_column_names(const Source& source, std::string_view sample, std::string_view separators,
                         InputOptions options, CsvLayout& layout) {
  std::optional<CsvRecord> first_record;
  const auto rank = [](const CsvRecord& record) {
    return std::pair(is_data(record.get_fields()), record.size());
  };
  for (const char separator : separators) {
    auto records = parse_first_records(sample, {separator, layout.dialect.has_quotes, false}, 1);
    if (records.empty() || (first_record && rank(records[0]) <= rank(*first_record))) continue;
    first_record = std::move(records[0]);
    layout.dialect.separator = separator;
  }
  if (!first_record) return;
  const auto fields = first_record->get_fields();
  if (options.required_role == metadata_role) return set_header(*first_record, 0, layout);
  if (options.required_role != vector_role) {
    source.throw_file_error(
        std::format("has no header with a column \"{}\"; a plain list should be a .txt file",
                    role_names[options.required_role]));
  }
  // A leading integer may be an id or a vector component, so such a record is ambiguous.
  const bool is_matrix = count_numbers(fields) == fields.size() && !parse_integer(fields[0]);
  if (options.columns.empty() && (is_matrix || (fields.size() == 1 && is_vector(fields[0])))) {
    options.columns = {options.role_column_names[vector_role].value_or("vector")};
  }
  if (options.columns.empty() && is_data(fields)) {
    source.throw_file_error("has no header: name its columns, as in --columns id,document,vector");
  }
  if (options.columns.empty()) {
    std::string names;
    for (const std::string_view name : std::span(fields).first(std::min<size_t>(fields.size(), 20)))
      names += (names.empty() ? "" : ", ") + quote_excerpt(name);
    source.throw_file_error(std::format(
        "has no column {}: name one with --vector-column. It begins with {}",
        quote_excerpt(options.role_column_names[vector_role].value_or("vector")), names));
  }
  layout.names = expand_vector_column(options, fields.size());
}

/// Determines whether a tab-separated file has CSV quoting or PostgreSQL escapes.
void detect_tab_format(std::string_view sample, CsvLayout& layout) {
  if (sample.find("\t\"[") != npos) return;  // A quoted vector implies CSV quoting.
  bool has_null = false, has_quoted_field = false, is_not_postgres = false;
  for (const CsvRecord& record : parse_first_records(sample, {'\t', false, false}, -1)) {
    if (layout.leading_record_count > 0 && record.get_line_number() < layout.header_line) continue;
    for (const std::string_view field : record.get_fields()) {
      has_null |= field == "\\N";
      has_quoted_field |= field.starts_with('"');
      is_not_postgres |= field != "\\N" && !unescape_postgres(field);
      is_not_postgres |= field.starts_with('[') && field.find(' ') != npos && is_vector(field);
    }
  }
  if (has_null && !is_not_postgres) {
    layout.dialect.has_quotes = false;
    layout.backslashes = Backslashes::escapes;
    return;
  }
  CsvParser strict_parser(layout.dialect, layout.leading_record_count);
  strict_parser.feed(sample);
  layout.dialect.has_quotes = strict_parser.get_error().empty();
  if (!is_not_postgres && !(has_quoted_field && layout.dialect.has_quotes)) {
    layout.backslashes = Backslashes::unknown;
  }
}

}  // namespace

std::string ExportHeaderFlags::format_header(char separator) const {
  return std::format("{}{}vector{}{}{}metadata", has_string_ids ? "\"id\"" : "id", separator,
                     separator, escapes_formulas ? "\"document\"" : "document", separator);
}

bool needs_formula_escape(std::string_view text) {
  const std::size_t offset = text.find_first_not_of('\'');
  return offset != npos && std::string_view("=+-@\t\r").find(text[offset]) != npos;
}

CsvLayout detect_csv_layout(Source& source, const InputOptions& options, Format format) {
  const std::string_view sample = source.peek_lines(layout_sample_bytes);
  CsvLayout layout;
  std::string_view separators = format == Format::csv ? ",\t;|" : "\t,;|";
  if (format == Format::postgres) {
    separators = "\t";
    layout.dialect.has_quotes = false;
    layout.backslashes = Backslashes::escapes;
  }
  if (!options.columns.empty() || !find_separator_and_header(sample, separators, options, layout)) {
    assign_column_names(source, sample, separators, options, layout);
  }
  if (layout.names.empty() && source.peek(layout_sample_bytes).size() == layout_sample_bytes) {
    source.throw_file_error("has no complete line in its first 4 MiB");
  }
  if (layout.leading_record_count > 0) detect_padding_and_quoting(sample, layout);
  const char separator = layout.dialect.separator;
  for (const ExportHeaderFlags export_flags :
       {ExportHeaderFlags{true, true}, {true, false}, {false, true}}) {
    if (sample.substr(0, sample.find_first_of("\r\n")) != export_flags.format_header(separator))
      continue;
    layout.export_flags = export_flags;
    return layout;
  }
  if (separator == '\t' && !options.format) detect_tab_format(sample, layout);
  return layout;
}

ColumnRun find_numbered_columns(std::span<const std::string_view> names,
                                const InputOptions& options) {
  const auto& requested_prefix = options.role_column_names[vector_role];
  ColumnRun longest_run, run;
  std::string_view previous_prefix;
  double previous_number = 0;
  for (std::size_t column = 0; column < names.size(); ++column) {
    const std::string_view name = trim_whitespace(names[column]);
    const std::string_view prefix = name.substr(0, name.find_last_not_of("0123456789") + 1);
    const double number = parse_number(name.substr(prefix.size())).value_or(-1);
    if (run.size > 0 && prefix == previous_prefix && number == previous_number + 1) {
      ++run.size;
    } else {
      const bool is_run_start = number == 0 || (number == 1 && !prefix.empty());
      run = {column, is_run_start && (!requested_prefix ||
                                      to_lowercase(*requested_prefix) == to_lowercase(prefix))
                         ? 1U
                         : 0U};
    }
    std::tie(previous_prefix, previous_number) = std::pair(prefix, number);
    if (run.size > std::max<std::size_t>(longest_run.size, 1)) longest_run = run;
  }
  return longest_run;
}

std::optional<std::string> unescape_postgres(std::string_view field) {
  std::string text;
  for (std::size_t index = field.find('\\'); index != npos; index = field.find('\\')) {
    const std::size_t escape_index =
        index + 1 < field.size() ? std::string_view("\\bfnrtv").find(field[index + 1]) : npos;
    if (escape_index == npos) return std::nullopt;
    text.append(field.substr(0, index)).push_back("\\\b\f\n\r\t\v"[escape_index]);
    field.remove_prefix(index + 2);
  }
  return text.append(field);
}

}  // namespace bitsieve::cli
