#pragma once

#include <string_view>
#include <vector>

#include "engine/inverted/terms.hpp"

namespace bitsieve {

/// A `where` filter, reduced to ranges of terms.
struct Filter {
  enum class Kind {
    all_of,   ///< All `children` match. Without children, every row matches.
    any_of,   ///< At least one of `children`, `ranges` and `terms` matches.
    none_of,  ///< None of `children`, `ranges` and `terms` matches.
    /// `ranges[0]` matches. It is a subrange of `ranges[1]`, which covers all values of one type.
    /// `ranges[2]` is the term of that type.
    between,
  };

  /// Throws `invalid_argument` with the JSON path of the error. An empty `json` matches every row.
  static Filter parse(std::string_view json);

  bool is_match_all() const { return kind == Kind::all_of && children.empty(); }

  /// Sets the bits of the matching rows in `bits`. It may also set bits at positions that have no
  /// row.
  void mark_matches(const TermIndex& index, PositionBits& bits) const;

  Kind kind = Kind::all_of;
  std::vector<Filter> children{};
  std::vector<TermRange> ranges{};
  /// Sorted and distinct.
  std::vector<std::string> terms{};
};

}  // namespace bitsieve
