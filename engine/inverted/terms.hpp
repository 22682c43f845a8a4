#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

/// Metadata is indexed as terms: byte strings of a field, a type and a value, which sort as the
/// values do. Every condition of a filter is then a range of terms.
namespace bitsieve {

/// Represents a metadata value that is a list or an object, without its contents.
struct Compound {};

using Scalar = std::variant<std::nullptr_t, bool, std::int64_t, std::uint64_t, double,
                            std::string_view, Compound>;

/// A longer string is indexed by a prefix of this length and a hash, so it supports equality but
/// cannot be a range bound.
inline constexpr std::size_t max_ordered_bytes = 256;

/// The size of the longest term: the field's hash, the role, the type, and a long string's prefix
/// and hash.
inline constexpr std::size_t max_term_bytes = 8 + 1 + 1 + max_ordered_bytes + 8;

/// The half-open range of terms [`first`, `last`).
struct TermRange {
  std::string first;
  std::string last;

  static TermRange make_single_term(const std::string& term) { return {term, term + '\0'}; }
};

/// What a term states about its field. Segment files store these values.
enum class TermRole : char {
  type,    ///< The field has this type. A row that has the field has exactly one such term.
  value,   ///< The field has this value. 3 and 3.0 give one term; true and 1 do not.
  member,  ///< The field is a list that contains this value.
};

/// Builds the terms of one field, whose name is hashed once.
class FieldTerms {
 public:
  explicit FieldTerms(std::string_view field);

  std::string make_term(TermRole role, const Scalar& value) const;
  /// As `make_term`, but reuses the capacity of `term`.
  void assign_term(TermRole role, const Scalar& value, std::string& term) const;

  /// Returns the range of all terms of `role`.
  TermRange make_role_range(TermRole role) const;
  /// Returns the range of the terms of `role` that have the type of `value`.
  TermRange make_type_range(TermRole role, const Scalar& value) const;

 private:
  void assign_prefix(TermRole role, std::string& term) const;

  std::uint64_t field_hash_;
};

/// Returns the `TermRole::value` term, which is also the prefix of a group key.
inline std::string make_value_term(std::string_view field, const Scalar& value) {
  return FieldTerms(field).make_term(TermRole::value, value);
}

/// Calls `emit` for the terms of a row's metadata. If a key repeats, its last value counts.
void for_each_term(std::string_view metadata, const std::function<void(std::string_view)>& emit);

/// Removes from the front of the sorted `terms` those that are not greater than `term`, and returns
/// whether `term` was one of them.
bool skip_terms_through(std::string_view term, std::span<const std::string>& terms);

/// Returns a key that is equal for rows whose `field` is equal, or nothing if `metadata` lacks
/// `field`.
std::optional<std::string> compute_group_key(std::string_view metadata, std::string_view field);

/// One bit for each position of a segment or buffer.
using PositionBits = std::vector<std::uint64_t>;

/// The terms of one segment or buffer.
class TermIndex {
 public:
  /// Sets the bits of the rows that have a term in `range`. It may also set the bits of positions
  /// that hold no row.
  virtual void mark_range(const TermRange& range, PositionBits& bits) const = 0;

  /// As `mark_range`, for the rows that have any of `terms`, which are sorted and distinct.
  virtual void mark_terms(std::span<const std::string> terms, PositionBits& bits) const = 0;

  /// Returns a relative cost of `mark_range` for `range`, or 0 if the cost is negligible.
  virtual std::size_t estimate_cost(const TermRange& range) const = 0;

 protected:
  ~TermIndex() = default;
};

}  // namespace bitsieve
