#include <simdjson.h>

#include <cmath>

#include "metadata.hpp"
#include "row_reader.hpp"

namespace bitsieve::cli {
namespace {

namespace dom = simdjson::dom;

static_assert(Source::padding >= simdjson::SIMDJSON_PADDING);

constexpr std::size_t lookahead_bytes = 16 << 20;

template <typename T>
bool try_get(dom::element value, T& result) {
  return value.get(result) == simdjson::SUCCESS;
}

Id parse_json_id(dom::element value) {
  if (std::int64_t number = 0; try_get(value, number)) return number;
  if (std::string_view text; try_get(value, text)) return std::string(text);
  if (double number = 0; try_get(value, number)) {
    if (std::abs(number) < 0x1p53 && number == std::trunc(number))
      return static_cast<std::int64_t>(number);
  }
  throw RowError("the id must be a signed 64-bit integer or a string");
}

std::optional<std::string> parse_json_document(dom::element value) {
  if (std::string_view text; try_get(value, text)) return std::string(text);
  if (value.is_null()) return std::nullopt;
  throw RowError("the document must be a string; pass --document-column to select another key");
}

void read_vector(dom::element value, std::vector<float>& vector) {
  if (std::string_view text; try_get(value, text)) return parse_vector(text, vector);
  if (value.is_null()) return;
  dom::array items;
  if (!try_get(value, items)) throw RowError("the vector must be a list of numbers");
  if (items.size() > max_dim) throw RowError("the vector has more than {} dimensions", max_dim);
  for (const dom::element item : items) {
    double number = 0;
    if (!try_get(item, number))
      throw RowError("the vector has no number at position {}", vector.size());
    vector.push_back(static_cast<float>(number));
  }
}

class JsonLinesReader final : public RowReader {
 public:
  JsonLinesReader(const std::filesystem::path& path, const InputOptions& options)
      : RowReader(path, options, "line") {
    source_.skip_byte_order_mark();
  }

 private:
  bool read(InputRow& row) override {
    std::string_view text;
    while (text.empty()) {
      ++row_number_;
      const auto line = source_.take_line();
      if (!line) return false;
      // In concatenated files, any line may begin with a byte order mark.
      text = trim_whitespace(line->substr(line->starts_with(byte_order_mark) ? 3 : 0));
    }
    const dom::element value = parse(text);
    if (dom::object object; try_get(value, object)) {
      read_object(object, row);
    } else if (value.at(0).is_object()) {
      throw RowError("the line is a list of rows, but JSON Lines has one row on each line");
    } else if (options_.required_role == id_role) {
      row.id = parse_json_id(value);
    } else if (options_.required_role == document_role) {
      row.document = parse_json_document(value);
    } else if (options_.required_role == vector_role) {
      read_vector(value, row.vector);
    } else {
      throw RowError("the line is not a JSON object");
    }
    return true;
  }

  dom::element parse(std::string_view text) {
    dom::element value;
    const auto error = parser_.parse(text.data(), text.size(), false).get(value);
    if (error == simdjson::SUCCESS) return value;
    if (text == "[" || text == "{") {
      throw RowError(
          "the line begins a multi-line JSON value, but JSON Lines has one row on each line");
    }
    if (error == simdjson::UTF8_ERROR) throw RowError("the text is not valid UTF-8");
    if (text.find("}\r{") != std::string_view::npos) {
      throw RowError("lines end in a carriage return only, but JSON Lines needs a line feed");
    }
    for (const char* token : {"NaN", "Infinity"}) {
      if (text.find(token) != std::string_view::npos)
        throw RowError("the line is not valid JSON, which has no {}", token);
    }
    throw RowError("the line is not valid JSON: {}", simdjson::error_message(error));
  }

  void read_object(dom::object object, InputRow& row) {
    names_.clear();
    for (const auto field : object) names_.push_back(field.key);
    const RoleColumns role_columns = find_role_columns(names_, options_);
    if (!std::exchange(has_checked_names_, true)) check_names(role_columns);
    std::size_t column = 0;
    for (const auto [name, value] : object) {
      const ColumnRole role = get_column_role(role_columns, column++);
      if (role == id_role) {
        row.id = parse_json_id(value);
      } else if (role == vector_role) {
        read_vector(value, row.vector);
      } else if (role == document_role) {
        row.document = parse_json_document(value);
      } else if (std::string_view text; role == metadata_role) {
        if (try_get(value, text)) {
          metadata_.add_object(text);
        } else if (!value.is_null()) {
          metadata_.add_object(simdjson::minify(value));
        }
      } else if (!is_listed(options_.skipped_columns, name)) {
        metadata_.add_field(name, simdjson::minify(value));
      }
    }
    row.metadata = metadata_.take();
  }

  /// Rejects a column flag whose key is neither in the first row nor in the next `lookahead_bytes`,
  /// because it is probably misspelled.
  void check_names(const RoleColumns& role_columns) {
    for (std::size_t role = 0; role < role_count; ++role) {
      const std::string name = options_.role_column_names[role].value_or("");
      if (name.empty() || role_columns[role]) continue;
      if (source_.peek(lookahead_bytes).find(quote_json_string(name)) == std::string_view::npos)
        throw RowError("the row has no key {}", quote_excerpt(name));
    }
  }

  dom::parser parser_;
  std::vector<std::string_view> names_;
  MetadataBuilder metadata_;
  bool has_checked_names_ = false;
};

}  // namespace

std::unique_ptr<RowReader> open_json_lines(const std::filesystem::path& path,
                                           const InputOptions& options, Format /*format*/) {
  return std::make_unique<JsonLinesReader>(path, options);
}

}  // namespace bitsieve::cli
