#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "engine/store/row_table.hpp"

namespace bitsieve {

/// Returns the cost of a query, in units of one code scored in a sequential scan. The weights of a
/// code scored in a graph search and of a rescored row are measured ratios.
inline double compute_query_cost(std::size_t scanned_count, std::size_t traversed_count,
                                 std::size_t rescored_count) {
  return static_cast<double>(scanned_count + 5 * traversed_count + 40 * rescored_count);
}

/// The cost of locating and scoring one code of a filter's rows, in those units.
inline constexpr std::size_t scattered_code_cost = 3;

/// Returns the cost of scanning `row_count` codes for `k` results. Partially indexed codes exclude
/// fewer rows from rescoring.
inline double compute_scan_cost(const Encoding& encoding, std::size_t row_count, std::size_t k) {
  return compute_query_cost(row_count, 0,
                            4 * k + (encoding.is_partially_indexed() ? row_count / 8 : 0));
}

/// The queries passed to `tune`. Every later calibration uses them.
struct TuningQueries {
  std::uint64_t k = 10;
  std::vector<float> queries{};

  bool operator==(const TuningQueries&) const = default;

  void save(ByteWriter& out) const;
  static TuningQueries load(ByteReader in, std::size_t dim);
};

/// The recall and cost of graph search as functions of `ef`, measured against exact search.
struct Calibration {
  struct Point {
    float ef;
    float recall;
    /// The standard error of `recall`.
    float standard_error;
    float cost;
  };
  struct Curve {
    std::uint64_t k;
    /// The measurements, in ascending order of `ef`.
    std::vector<Point> points;
  };
  struct SearchParameters {
    double ef;
    double cost;
  };

  /// The database's row count and change count at the time of measurement.
  std::uint64_t row_count = 0;
  std::uint64_t change_count = 0;
  /// One curve per measured `k`, in ascending order; empty if nothing was measured.
  std::vector<Curve> curves{};
  /// Null unless `tune` was called. It is saved in a separate file.
  std::shared_ptr<const TuningQueries> tuning{};
  /// The argument for `Estimator::set_max_distortion`: above the distortion of every neighbour of
  /// nearly all sample queries.
  float max_distortion = std::numeric_limits<float>::infinity();

  /// `VectorIndex::compute_ordered_fraction` at the time of measurement. A search needs a smaller
  /// `ef` among ordered nodes.
  float ordered_fraction = 0;

  /// Returns a wider bound for duplicate detection: unlike most neighbours, near-duplicates may
  /// differ only in the indexed dimensions.
  float get_duplicate_distortion() const { return 1.25F * std::max(max_distortion, 1.0F); }

  /// Returns the number of rows written or removed since the measurement, divided by `row_count`.
  double compute_staleness(const RowTable& table) const;

  /// Returns the smallest `ef` that reaches `recall`, with its cost, or `nullopt` if none is known.
  std::optional<SearchParameters> find_search_parameters(std::size_t k, double recall,
                                                         const RowTable& table) const;

  void save(ByteWriter& out) const;
  static Calibration load(ByteReader in);
};

}  // namespace bitsieve
