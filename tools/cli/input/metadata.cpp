#include "metadata.hpp"

#include <simdjson.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <format>
#include <utility>

#include "bitsieve/rows.hpp"
#include "text.hpp"

namespace bitsieve::cli {
namespace {

/// The result is valid until the next call on the same thread.
simdjson::simdjson_result<simdjson::dom::element> parse_json(std::string_view text) {
  thread_local simdjson::dom::parser parser;
  return parser.parse(text.data(), text.size());
}

std::string format_unicode_escape(std::uint32_t code_point) {
  if (code_point <= 0xFFFF) return std::format("\\u{:04x}", code_point);
  code_point -= 0x10000;
  return format_unicode_escape(0xD800 + (code_point >> 10 & 0x3FF)) +
         format_unicode_escape(0xDC00 + (code_point & 0x3FF));
}

/// Appends the Python string literal at `offset` in `text` to `json`. Returns the offset after it.
std::size_t convert_python_string(std::string_view text, std::size_t offset, std::string& json) {
  const char quote = text[offset++];
  json += '"';
  while (offset < text.size() && text[offset] != quote) {
    const char character = text[offset++];
    if (character != '\\' || offset == text.size()) {
      json.append(character == '"' ? "\\" : "").push_back(character);
      continue;
    }
    const char escape = text[offset++];
    if (escape == 'x' || escape == 'U') {
      const std::string_view digits = text.substr(offset, escape == 'x' ? 2 : 8);
      std::uint32_t code_point = 0;
      offset = std::from_chars(digits.data(), digits.data() + digits.size(), code_point, 16).ptr -
               text.data();
      json += format_unicode_escape(code_point);
    } else {
      json.append(escape == '\'' ? "" : "\\").push_back(escape);
    }
  }
  if (offset < text.size()) json += '"';
  return offset + 1;
}

/// Converts a Python literal to JSON. Any other `text` gives invalid JSON.
std::string convert_python_to_json(std::string_view text) {
  constexpr std::pair<std::string_view, std::string_view> replacements[] = {
      {"True", "true"}, {"False", "false"}, {"None", "null"}, {"nan", "null"},
      {",)", "]"},      {"(", "["},         {")", "]"}};
  std::string json;
  for (std::size_t offset = 0; offset < text.size();) {
    const auto* replacement =
        std::find_if(std::begin(replacements), std::end(replacements),
                     [&](const auto& pair) { return text.substr(offset).starts_with(pair.first); });
    if (replacement != std::end(replacements)) {
      json += replacement->second;
      offset += replacement->first.size();
    } else if (text[offset] == '\'' || text[offset] == '"') {
      offset = convert_python_string(text, offset, json);
    } else {
      json += text[offset++];
    }
  }
  return json;
}

}  // namespace

bool is_utf8(std::string_view text) { return simdjson::validate_utf8(text); }

bool is_json_number(std::string_view text) { return parse_json(text).is_number(); }

std::optional<std::string> convert_compound_to_json(std::string_view text) {
  text = trim_whitespace(text);
  if (!text.starts_with('{') && !text.starts_with('[')) return std::nullopt;
  if (parse_json(text).error() == simdjson::SUCCESS) return std::string(text);
  std::string json = convert_python_to_json(text);
  if (parse_json(json).error() == simdjson::SUCCESS) return json;
  return std::nullopt;
}

void MetadataBuilder::add_members(std::string_view members) {
  ++source_count_;
  if (!members.empty()) members_.append(members_.empty() ? "" : ",").append(members);
}

void MetadataBuilder::add_object(std::string_view text) {
  if (text.size() > max_metadata_bytes) throw RowError("the metadata is larger than 16 MiB");
  const auto json = convert_compound_to_json(text);
  if (!json || !json->starts_with('{')) {
    throw RowError("the metadata is not a JSON object: {}", quote_excerpt(text));
  }
  add_members(trim_whitespace(std::string_view(*json).substr(1, json->size() - 2)));
}

void MetadataBuilder::add_field(std::string_view name, std::string_view json) {
  add_members(quote_json_string(name).append(":").append(json));
}

std::optional<std::string> MetadataBuilder::take() {
  const std::size_t source_count = std::exchange(source_count_, 0);
  if (source_count == 0) return std::nullopt;
  std::string object = "{" + std::exchange(members_, {}) + "}";
  if (simdjson::dom::object fields;
      source_count > 1 && parse_json(object).get(fields) == simdjson::SUCCESS) {
    names_.clear();
    for (const auto field : fields) names_.push_back(field.key);
    std::sort(names_.begin(), names_.end());
    if (const auto duplicate = std::adjacent_find(names_.begin(), names_.end());
        duplicate != names_.end()) {
      throw RowError("the metadata would have {} twice: exclude one with --skip-columns",
                     quote_excerpt(*duplicate));
    }
  }
  return object;
}

}  // namespace bitsieve::cli
