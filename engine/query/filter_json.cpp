#include "engine/query/filter_json.hpp"

#include <simdjson.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include "bitsieve/rows.hpp"

namespace bitsieve {
namespace {

namespace ondemand = simdjson::ondemand;

constexpr std::size_t max_formatted_path_bytes = 200;

JsonType convert_type(ondemand::json_type type) {
  switch (type) {
    case ondemand::json_type::array:
      return JsonType::array;
    case ondemand::json_type::object:
      return JsonType::object;
    case ondemand::json_type::number:
      return JsonType::number;
    case ondemand::json_type::string:
      return JsonType::string;
    case ondemand::json_type::boolean:
      return JsonType::boolean;
    default:
      return JsonType::null;
  }
}

/// Sorts by key, and keeps the last member of each key.
void deduplicate_members(std::vector<JsonValue>& members) {
  if (members.size() < 2) return;
  std::ranges::reverse(members);
  std::ranges::stable_sort(members, {}, &JsonValue::key);
  members.erase(std::ranges::unique(members, {}, &JsonValue::key).begin(), members.end());
}

}  // namespace

std::string JsonPath::format_path() const {
  std::vector<const JsonPath*> steps;
  for (const JsonPath* path = this; !path->is_root(); path = path->parent_) steps.push_back(path);
  std::string text = "where";
  for (const JsonPath* path : steps | std::views::reverse) {
    const auto* key = std::get_if<std::string_view>(&path->step_);
    text += key != nullptr ? format_text(".{}", key->substr(0, max_formatted_path_bytes))
                           : format_text("[{}]", std::get<std::size_t>(path->step_));
  }
  if (text.size() <= max_formatted_path_bytes) return text;
  // The message must remain valid UTF-8, so it is not cut before a continuation byte.
  std::size_t size = max_formatted_path_bytes;
  while ((text[size] & 0xc0) == 0x80) --size;
  return text.substr(0, size) + "...";
}

std::string_view JsonValue::get_type_name() const {
  constexpr std::array names{"null", "boolean", "number", "string", "array", "object"};
  return names[std::to_underlying(type)];
}

/// Uses simdjson's On-Demand interface, because its DOM interface does not locate an error.
class FilterJson::Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  JsonValue read_root() {
    const JsonPath path;
    if (text_.data() == nullptr) throw std::bad_alloc();
    if (const auto error = parser_.iterate(text_).get(document_)) {
      if (error == simdjson::MEMALLOC) throw std::bad_alloc();
      path.throw_error("it is not valid JSON: {}", simdjson::error_message(error));
    }
    JsonValue root{.type = convert_type(unwrap_result(document_.type(), path))};
    if (root.type != JsonType::object) {
      path.throw_error("expected an object, not {}", root.get_type_name());
    }
    ondemand::object object;
    if (document_.get_object().get(object) != simdjson::SUCCESS) {
      path.throw_error("it is not valid JSON: the text does not end with a closing brace");
    }
    root.children = read_members(object, path, 1);
    if (document_.current_location().error() != simdjson::OUT_OF_BOUNDS) {
      throw_syntax_error(path, "unexpected text after the object");
    }
    return root;
  }

 private:
  [[noreturn]] void throw_syntax_error(const JsonPath& path, std::string_view reason) {
    const char* location = nullptr;
    if (document_.current_location().get(location) != simdjson::SUCCESS) {
      location = text_.data() + text_.size();
    }
    path.throw_error("it is not valid JSON near byte {}: {}", location - text_.data(), reason);
  }

  template <typename T>
  T unwrap_result(simdjson::simdjson_result<T> result, const JsonPath& path) {
    if (const auto error = result.error()) {
      // A value is read as the type that its first character indicates.
      throw_syntax_error(path, error == simdjson::INCORRECT_TYPE ? "malformed number or literal"
                                                                 : simdjson::error_message(error));
    }
    return std::move(result).value_unsafe();
  }

  Scalar read_number(ondemand::value& value, const JsonPath& path) {
    if (ondemand::number number; value.get_number().get(number) == simdjson::SUCCESS) {
      if (number.is_int64()) return number.get_int64();
      if (number.is_uint64()) return number.get_uint64();
      return number.get_double();
    }
    return unwrap_result(value.get_double(), path);
  }

  /// `depth` is the number of arrays and objects that contain `value`.
  JsonValue read_value(ondemand::value value, const JsonPath& path, std::size_t depth) {
    if (depth > max_json_depth) {
      path.throw_error("it is nested more than {} deep", max_json_depth);
    }
    JsonValue result{.type = convert_type(unwrap_result(value.type(), path))};
    switch (result.type) {
      case JsonType::null:
        if (!unwrap_result(value.is_null(), path)) throw_syntax_error(path, "malformed literal");
        break;
      case JsonType::boolean:
        result.scalar = unwrap_result(value.get_bool(), path);
        break;
      case JsonType::number:
        result.scalar = read_number(value, path);
        break;
      case JsonType::string:
        result.scalar = unwrap_result(value.get_string(), path);
        break;
      case JsonType::array:
        result.children = read_elements(unwrap_result(value.get_array(), path), path, depth + 1);
        break;
      case JsonType::object:
        result.children = read_members(unwrap_result(value.get_object(), path), path, depth + 1);
        break;
    }
    return result;
  }

  std::vector<JsonValue> read_elements(ondemand::array array, const JsonPath& path,
                                       std::size_t depth) {
    std::vector<JsonValue> elements;
    for (auto element : array) {
      elements.push_back(read_value(unwrap_result<ondemand::value>(element, path),
                                    {path, elements.size()}, depth));
    }
    return elements;
  }

  std::vector<JsonValue> read_members(ondemand::object object, const JsonPath& path,
                                      std::size_t depth) {
    std::vector<JsonValue> members;
    for (auto member : object) {
      ondemand::field field = unwrap_result<ondemand::field>(member, path);
      const std::string_view key = unwrap_result(field.unescaped_key(), path);
      members.push_back(read_value(field.value(), {path, key}, depth));
      members.back().key = key;
    }
    deduplicate_members(members);
    return members;
  }

  simdjson::padded_string text_;
  ondemand::parser parser_;
  ondemand::document document_;
};

FilterJson::FilterJson(std::string_view text) {
  if (text.size() > max_filter_bytes) {
    JsonPath().throw_error("it has {} bytes; the limit is {}", text.size(), max_filter_bytes);
  }
  parser_ = std::make_unique<Parser>(text);
  root_ = parser_->read_root();
}

FilterJson::~FilterJson() = default;

}  // namespace bitsieve
