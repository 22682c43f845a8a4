#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace bitsieve::cli {

bool is_utf8(std::string_view text);

/// Whether `text` is a JSON number. An integer must fit in 64 bits.
bool is_json_number(std::string_view text);

/// Converts a list or dictionary in JSON or Python syntax to JSON. Returns nullopt for other
/// `text`.
std::optional<std::string> convert_compound_to_json(std::string_view text);

/// Builds a row's metadata from objects and single fields. Invalid input throws `RowError`.
class MetadataBuilder {
 public:
  /// `text` is an object in JSON or Python syntax.
  void add_object(std::string_view text);
  void add_field(std::string_view name, std::string_view json);

  /// Returns the JSON object, or nullopt if nothing was added, and resets the builder.
  std::optional<std::string> take();

 private:
  void add_members(std::string_view members);

  /// The JSON text of the object, without its braces.
  std::string members_;
  /// The number of objects and fields added. Names are checked for duplicates if it exceeds 1.
  std::size_t source_count_ = 0;
  std::vector<std::string_view> names_;
};

}  // namespace bitsieve::cli
