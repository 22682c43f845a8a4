#pragma once

#include <array>
#include <span>
#include <vector>

#include "engine/quantize/estimator.hpp"

namespace bitsieve {

/// Filters int8 rescore vectors for eight queries at once, using the queries' 6-bit levels. It uses
/// a worst-case bound, so it never rejects a row that is within the limit.
class Int8Prefilter {
 public:
  static constexpr std::size_t query_count = 8;

  /// The query-independent inputs of the bound.
  struct Row {
    Row(const RescoreVector& int8_vector, std::size_t padded_dim);

    RescoreVector vector;
    /// The L1 norm of the int8 values.
    float l1_norm = 0;
  };

  /// Each estimator must have a query as its source and an error margin of 0, and must outlive this
  /// object.
  explicit Int8Prefilter(const std::array<Estimator*, query_count>& estimators)
      : estimators_(estimators) {}

  /// Returns a mask whose bit i is set if `row` may be within the distance `limits[i]` of query i.
  unsigned compute_pass_mask(const Row& row, const std::array<float, query_count>& limits);

 private:
  /// The coefficients of the bound for the rows of one centroid, with one array element per query.
  /// For a row with int8 values v and the factors `scale` and `offset` (see codec.hpp), a lower
  /// bound on the squared distance from the query to the quantized row is
  ///
  ///     base + offset - scale * (step * (<levels, v + 128> + |v|_1 / 2) + bias).
  ///
  /// `levels` is the quantized query, whose rounding changes the product by at most |v|_1 / 2.
  /// `base` is the squared distance from the query to the centroid, less a rounding margin. `step`
  /// is twice the query's quantization step, and `bias` cancels the 128.
  struct BoundCoefficients {
    std::array<const std::int8_t*, query_count> levels{};
    std::array<float, query_count> base{};
    std::array<float, query_count> step{};
    std::array<float, query_count> bias{};
  };

  const BoundCoefficients& get_coefficients(std::uint32_t centroid);

  std::array<Estimator*, query_count> estimators_;
  /// Indexed by centroid. An element whose `levels` are null is not computed yet.
  std::vector<BoundCoefficients> coefficients_;
};

}  // namespace bitsieve
