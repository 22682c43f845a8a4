#include "output.hpp"

#include <simdjson.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <iostream>

#include "input/text.hpp"
#include "quantities.hpp"

namespace bitsieve::cli {
namespace {

namespace dom = simdjson::dom;

std::string format_optional_string(std::optional<std::string_view> text) {
  return text ? quote_json_string(*text) : "null";
}

/// Removes line breaks, which valid JSON has only between tokens. A missing `text` becomes null.
std::string format_metadata(std::optional<std::string_view> text) {
  std::string line(text.value_or("null"));
  std::erase_if(line, [](char character) { return character == '\n' || character == '\r'; });
  return line;
}

/// Without `format`, returns the shortest text that parses to `value`.
template <typename Number, typename... Format>
std::string format_number(Number value, Format... format) {
  if (value == 0 && std::signbit(value)) return "-0.0";  // JSON parsers read "-0" as an integer.
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), value, format...).ptr};
}

template <typename FormatItem>
std::string format_json_array(std::size_t count, FormatItem format_item) {
  std::string array_text = "[";
  for (std::size_t i = 0; i < count; ++i)
    array_text.append(i == 0 ? "" : ",").append(format_item(i));
  return array_text + "]";
}

bool is_nonempty_array(dom::element value) { return value.at(0).error() == simdjson::SUCCESS; }

/// Formats a scalar or an empty array. A string keeps its JSON escapes, without the quotes.
std::string format_report_value(dom::element value, bool is_size) {
  if (value.is_null() || (value.is_array() && !is_nonempty_array(value))) return "none";
  if (is_size && value.is_uint64()) return format_bytes(value.get_uint64().value());
  if (value.type() == dom::element_type::DOUBLE)
    return format_number(value.get_double().value(), std::chars_format::general, 6);
  const std::string text = simdjson::minify(value);
  return value.is_string() ? text.substr(1, text.size() - 2) : text;
}

void print_fields(dom::object object, const std::string& indent, bool are_sizes) {
  for (const auto [name, value] : object) {
    const bool is_size = are_sizes || name.ends_with("_bytes");
    std::cout << indent << name << ':';
    if (value.is_object()) {
      std::cout << '\n';
      print_fields(dom::object(value), indent + "  ", is_size);
    } else if (is_nonempty_array(value)) {
      std::cout << '\n';
      for (const dom::element item : dom::array(value))
        std::cout << indent << "  " << format_report_value(item, false) << '\n';
    } else {
      std::cout << ' ' << format_report_value(value, is_size) << '\n';
    }
  }
}

}  // namespace

std::string format_id(const Id& id) {
  const auto* string_id = std::get_if<std::string>(&id);
  return string_id ? quote_json_string(*string_id) : std::to_string(std::get<std::int64_t>(id));
}

std::string format_vector(std::span<const float> vector) {
  return format_json_array(vector.size(), [&](std::size_t i) {
    // JSON parsers round to a double first, which maps the text "7.038531e-26" to the wrong float.
    // Values that small are therefore printed as doubles.
    const bool is_tiny = std::abs(vector[i]) < 1e-25F;
    return is_tiny ? format_number(static_cast<double>(vector[i])) : format_number(vector[i]);
  });
}

std::string format_record_line(const Record& record, bool with_vector) {
  return R"({"id":)" + format_id(record.id) +
         (with_vector ? R"(,"vector":)" + format_vector(record.vector) : "") + R"(,"document":)" +
         format_optional_string(record.document) + R"(,"metadata":)" +
         format_metadata(record.metadata) + "}\n";
}

std::string format_ids_line(std::span<const Id> ids) {
  return R"({"ids":)" +
         format_json_array(ids.size(), [&](std::size_t i) { return format_id(ids[i]); }) + "}\n";
}

std::string format_hits_line(const Hits& hits) {
  const std::size_t count = hits.size();
  return R"({"ids":)" +
         format_json_array(count, [&](std::size_t i) { return format_id(hits[i].id); }) +
         R"(,"scores":)" +
         format_json_array(count, [&](std::size_t i) { return format_number(hits[i].score); }) +
         R"(,"documents":)" +
         format_json_array(
             count, [&](std::size_t i) { return format_optional_string(hits.document(i)); }) +
         R"(,"metadata":)" +
         format_json_array(count,
                           [&](std::size_t i) { return format_metadata(hits.metadata(i)); }) +
         "}\n";
}

std::string format_hits_table(const Hits& hits) {
  constexpr std::size_t max_document_excerpt_bytes = 100;
  std::string table;
  for (std::size_t rank = 0; rank < hits.size(); ++rank) {
    table += format_number(hits[rank].score, std::chars_format::general, 6) + "\t" +
             format_id(hits[rank].id);
    if (const auto document = hits.document(rank))
      table += "\t" + quote_excerpt(*document, max_document_excerpt_bytes);
    table += "\n";
  }
  return table;
}

void print_report(const std::string& object, bool json) {
  if (json) {
    std::cout << object << '\n';
  } else {
    dom::parser parser;
    print_fields(parser.parse(object).get_object().value(), "", false);
  }
}

void print_table(const Table& table) {
  const auto count_code_points = [](const std::string& text) -> std::size_t {
    return std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xC0) != 0x80; });
  };
  std::vector<std::size_t> widths;
  for (const auto& row : table) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], count_code_points(row[i]));
  }
  for (const auto& row : table) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - count_code_points(row[i]), ' ');
      line += i == 0 ? row[i] + padding : "  " + padding + row[i];
    }
    std::cout << line.substr(0, line.find_last_not_of(' ') + 1) << '\n';
  }
}

void flush_results() {
  if (!std::cout.flush()) throw Error(ErrorCode::io_error, "cannot write to standard output");
}

}  // namespace bitsieve::cli
