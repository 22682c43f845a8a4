#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bitsieve/export.h"
#include "bitsieve/rows.hpp"

namespace bitsieve {

class LazyTexts;

struct Hit {
  Id id{};
  double score = 0;
};

/// How a query found its candidates.
enum class Plan : std::uint8_t {
  walk,   ///< A graph search.
  scan,   ///< A scan of every 1-bit code.
  exact,  ///< A scan of every rescore vector, with error bounds that guarantee exact results.
  cache,  ///< The cached result of an identical search on the same rows.
};

BITSIEVE_API std::string_view to_string(Plan plan);

/// The number of rows that one stage of a search processed, and its duration.
struct StageStats {
  std::size_t rows = 0;
  double time_us = 0;
};

struct SearchStats {
  Plan plan = Plan::scan;
  /// The beam width of a graph search, or 0 for other plans.
  std::size_t ef = 0;
  /// `filter.rows` is the number of rows that matched the filter.
  StageStats filter{};
  StageStats codes{};
  StageStats rescore{};
  StageStats originals{};
  /// The number of hits that a ranking by 1-bit codes alone would have missed.
  std::size_t promoted = 0;
};

BITSIEVE_API std::string to_json(const SearchStats& stats);

/// The result of one query, best first.
///
/// The matched row versions stay readable for the lifetime of this object, even after they are
/// replaced or the database is closed. It keeps no file open: documents and metadata are copied on
/// first access, or just before the database releases their file.
class BITSIEVE_API Hits {
 public:
  std::size_t size() const { return hits_.size(); }
  bool empty() const { return hits_.empty(); }
  const Hit& operator[](std::size_t rank) const { return hits_[rank]; }
  auto begin() const { return hits_.begin(); }
  auto end() const { return hits_.end(); }

  /// The returned views are valid for the lifetime of this object.
  std::optional<std::string_view> document(std::size_t rank) const;
  std::optional<std::string_view> metadata(std::size_t rank) const;

  /// Returns opaque bytes that are equal for the hits of one `group_by` group, also across
  /// databases, so that results can be merged. Returns `nullopt` if the search had no `group_by`,
  /// or if the row lacks the field and is therefore its own group. Keys may change between
  /// releases.
  std::optional<std::string> get_group_key(std::size_t rank) const;

  const SearchStats& stats() const { return stats_; }

 private:
  friend class HitsBuilder;

  std::vector<Hit> hits_;
  std::vector<std::uint32_t> locations_;
  std::shared_ptr<LazyTexts> texts_;
  std::optional<std::string> group_by_;
  SearchStats stats_;
};

}  // namespace bitsieve
