#include "engine/inverted/terms.hpp"

#include <algorithm>
#include <array>

#include "engine/base/checksum.hpp"
#include "engine/schema/json.hpp"

namespace bitsieve {
namespace {

enum class ScalarType : char { null, boolean, number, string, compound };

ScalarType get_scalar_type(const Scalar& value) {
  constexpr std::array types{ScalarType::null,    ScalarType::boolean, ScalarType::number,
                             ScalarType::number,  ScalarType::number,  ScalarType::string,
                             ScalarType::compound};
  return types[value.index()];
}

void append_big_endian(std::uint64_t number, std::size_t byte_count, std::string& term) {
  const std::uint64_t big_endian = std::byteswap(number);
  term.append(to_text_view(value_to_bytes(big_endian).last(byte_count)));
}

/// Returns the range of all terms that start with `prefix`.
TermRange make_prefix_range(const std::string& prefix) {
  std::string last = prefix;
  ++last.back();
  return {prefix, last};
}

/// Appends an order-preserving encoding of `number`: the nearest double, then the rounding error of
/// a large integer.
template <typename Number>
void append_number(Number number, std::string& term) {
  const double nearest_double = number == 0 ? 0.0 : static_cast<double>(number);
  const auto bits = std::bit_cast<std::uint64_t>(nearest_double);
  append_big_endian(nearest_double < 0 ? ~bits : bits | std::uint64_t{1} << 63, 8, term);
  std::int64_t rounding_error = 0;
  if constexpr (std::is_integral_v<Number>) {
    __extension__ using Int128 = __int128;
    rounding_error =
        static_cast<std::int64_t>(Int128{number} - static_cast<Int128>(nearest_double));
  }
  append_big_endian(rounding_error + 0x8000, 2, term);
}

void append_value(const Scalar& value, std::string& term) {
  std::visit(
      [&]<typename T>(const T& content) {
        if constexpr (std::is_same_v<T, bool>) {
          term.push_back(content ? 1 : 0);
        } else if constexpr (std::is_arithmetic_v<T>) {
          append_number(content, term);
        } else if constexpr (std::is_same_v<T, std::string_view>) {
          term.append(content.substr(0, max_ordered_bytes));
          if (content.size() > max_ordered_bytes)
            append_big_endian(compute_checksum(to_bytes(content)), 8, term);
        }
      },
      value);
}

Scalar to_scalar(simdjson::dom::element element) {
  using Kind = simdjson::dom::element_type;
  switch (element.type()) {
    case Kind::NULL_VALUE:
      return nullptr;
    case Kind::BOOL:
      return element.get_bool().value_unsafe();
    case Kind::INT64:
      return element.get_int64().value_unsafe();
    case Kind::UINT64:
      return element.get_uint64().value_unsafe();
    case Kind::DOUBLE:
      return element.get_double().value_unsafe();
    case Kind::STRING:
      return element.get_string().value_unsafe();
    default:
      return Compound{};
  }
}

simdjson::dom::object get_stored_object(const ParsedObject& metadata) {
  if (const auto error = metadata.get_error()) {
    throw_error(ErrorCode::corruption, "a row's metadata {}", describe_json_error(error));
  }
  return metadata.get_object();
}

}  // namespace

FieldTerms::FieldTerms(std::string_view field) : field_hash_(compute_checksum(to_bytes(field))) {}

void FieldTerms::assign_prefix(TermRole role, std::string& term) const {
  term.clear();
  append_big_endian(field_hash_, 8, term);
  term.push_back(static_cast<char>(role));
}

void FieldTerms::assign_term(TermRole role, const Scalar& value, std::string& term) const {
  assign_prefix(role, term);
  term.push_back(static_cast<char>(get_scalar_type(value)));
  if (role != TermRole::type) append_value(value, term);
}

std::string FieldTerms::make_term(TermRole role, const Scalar& value) const {
  std::string term;
  assign_term(role, value, term);
  return term;
}

TermRange FieldTerms::make_role_range(TermRole role) const {
  std::string prefix;
  assign_prefix(role, prefix);
  return make_prefix_range(prefix);
}

TermRange FieldTerms::make_type_range(TermRole role, const Scalar& value) const {
  std::string prefix;
  assign_prefix(role, prefix);
  return make_prefix_range(prefix + static_cast<char>(get_scalar_type(value)));
}

bool skip_terms_through(std::string_view term, std::span<const std::string>& terms) {
  // An exponential search, because usually few terms are skipped.
  std::size_t limit = 1;
  while (limit < terms.size() && terms[limit] <= term) limit *= 2;
  const auto candidates = terms.first(std::min(limit, terms.size()));
  const std::size_t count =
      std::upper_bound(candidates.begin(), candidates.end(), term) - candidates.begin();
  const bool is_found = count > 0 && terms[count - 1] == term;
  terms = terms.subspan(count);
  return is_found;
}

void for_each_term(std::string_view metadata, const std::function<void(std::string_view)>& emit) {
  const ParsedObject parsed(metadata);
  std::vector<std::pair<std::string_view, simdjson::dom::element>> fields;
  for (const auto field : get_stored_object(parsed)) fields.emplace_back(field.key, field.value);
  std::stable_sort(fields.begin(), fields.end(),
                   [](const auto& left, const auto& right) { return left.first < right.first; });
  std::string term;
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const auto& [name, element] = fields[i];
    if (i + 1 < fields.size() && fields[i + 1].first == name) continue;
    const auto emit_term = [&, field = FieldTerms(name)](TermRole role, const Scalar& value) {
      field.assign_term(role, value, term);
      emit(term);
    };
    const Scalar value = to_scalar(element);
    emit_term(TermRole::type, value);
    if (get_scalar_type(value) != ScalarType::compound) emit_term(TermRole::value, value);
    if (simdjson::dom::array list; element.get(list) == simdjson::SUCCESS) {
      for (const simdjson::dom::element item : list) {
        if (const Scalar member = to_scalar(item); get_scalar_type(member) != ScalarType::compound)
          emit_term(TermRole::member, member);
      }
    }
  }
}

std::optional<std::string> compute_group_key(std::string_view metadata, std::string_view field) {
  std::optional<std::string> key;
  const ParsedObject parsed(metadata);
  for (const auto entry : get_stored_object(parsed)) {
    if (entry.key != field) continue;
    const Scalar value = to_scalar(entry.value);
    key = make_value_term(field, value) +
          (get_scalar_type(value) == ScalarType::compound ? simdjson::minify(entry.value) : "");
  }
  return key;
}

}  // namespace bitsieve
