#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <span>

#include "engine/quantize/codec.hpp"

namespace bitsieve {

/// Lower and upper bounds on a row's true distance.
struct Interval {
  float lower;
  float upper;
};

/// Estimates distances from one source point, a query or a row, to stored rows. Smaller is closer.
/// The distance is:
///
/// - under cosine and l2, the squared distance in the index space;
/// - under dot, from a query, minus the row's norm times the cosine;
/// - under dot, from a row, the squared distance after inversion in the unit sphere (the Möbius
///   transformation). That makes long vectors, which queries return, central in the graph.
///
/// Per-centroid coefficients are computed lazily. Buffers are reused, so the steady state does not
/// allocate.
class Estimator {
 public:
  void set_query(const Codebook& codebook, std::span<const float> query);
  void set_source_row(const Codebook& codebook, const RescoreVector& row);
  /// Sets the source to `point`, which is in the index space, as if it were a row of `norm`.
  void set_source_point(const Codebook& codebook, std::span<const float> point, float norm);
  /// Sets the source to a row's binary code, which requires no disk access.
  void set_source_code(const Codebook& codebook, const std::byte* code);

  /// Makes `estimate_distances` subtract `deviations` standard deviations of the estimation error,
  /// until the source changes.
  void set_error_margin(float deviations);

  /// If the encoding `is_partially_indexed`, assumes that a distance in the index space is at most
  /// `max_distortion` times the true one. Each new source resets the distortion to unbounded.
  void set_max_distortion(float max_distortion) {
    distortion_factor_ = std::max(1 / max_distortion, min_distortion_factor);
  }

  /// Writes estimates for `count` codes to `out`, prefetching among the first `prefetch_limit`.
  void estimate_distances(const std::byte* const* codes, std::size_t count,
                          std::size_t prefetch_limit, float* out);

  /// Writes estimates for the `codes_per_run` consecutive codes at each of `runs` to `out`.
  void estimate_runs(std::span<const std::byte* const> runs, float* out);

  /// Calls `estimate_runs` on each of `estimators`, which have one codebook, with that element of
  /// `outs`. It shares the work that does not depend on the source.
  static void estimate_shared_runs(std::span<Estimator* const> estimators,
                                   std::span<const std::byte* const> runs, float* const* outs);

  /// Returns the standard deviation of the error of a code's estimate for a query that is
  /// independent of the code's error. `estimate_distances` must have scored the code.
  float compute_code_deviation(const std::byte* code) const;

  /// Returns a confidence interval of `deviations` standard deviations, or worst-case bounds if
  /// that is infinite. Without originals the estimate is final, and both bounds equal it.
  Interval bound_rescore_distance(const RescoreVector& row, float deviations);

  /// Returns worst-case bounds, given the `squared_distance` between the query and an original
  /// after `Codebook::scale_full_vector`.
  Interval bound_original_distance(float squared_distance, float row_norm) const;

  const CentroidCoefficients& get_centroid_coefficients(std::uint32_t centroid) {
    if (coefficients_[centroid].levels == nullptr) fill_coefficients(centroid);
    return coefficients_[centroid];
  }

  const Encoding& get_encoding() const { return codebook_->get_encoding(); }
  Metric get_metric() const { return codebook_->get_metric(); }
  std::size_t get_padded_dim() const { return point_.size(); }
  const Kernels& get_simd_kernels() const { return *simd_; }
  /// Returns the source point's norm in the index space.
  float get_norm() const { return get_metric() == Metric::l2 ? norm_ : 1; }

  /// Converts an exact `score` against the query to a distance. `to_score` is the inverse.
  double to_distance(double score) const;
  double to_score(double distance) const;

  /// Returns the length of the query before scaling.
  double get_query_length() const { return query_length_; }

 private:
  /// The factor for unbounded distortion: small enough to exclude no row, but positive to preserve
  /// order.
  static constexpr float min_distortion_factor = 1e-12F;

  /// The source point minus an anchor, quantized to multiples of `step`.
  template <typename Level>
  struct QuantizedSource {
    AlignedVector<Level> levels;
    float step = 0;
    /// The sum of `levels`. It is set only for int8 levels.
    float sum = 0;
    std::uint64_t source_generation = 0;
    /// The lookup tables of int8 levels, whose entries follow the levels in `levels`.
    LookupTables tables;
  };

  void reset_source(const Codebook& codebook, bool is_row_source);
  void fill_coefficients(std::uint32_t centroid);
  CodeQuery make_code_query();
  /// Converts the kernels' `count` estimates in `out` to the metric's distance.
  template <typename GetCode>
  void convert_estimates(std::size_t count, GetCode get_code, float* out) const;
  void convert_run_estimates(std::span<const std::byte* const> runs, float* out) const;
  float compute_bias(std::uint32_t centroid) const;
  template <typename Level>
  QuantizedSource<Level>& quantize_source(std::deque<QuantizedSource<Level>>& cache,
                                          std::uint32_t anchor);
  float bound_float_error(float row_norm) const;
  /// Converts bounds on a squared distance in the index space to bounds on the metric's distance.
  Interval to_metric_interval(Interval interval, float row_norm) const;
  float to_dot_distance(float squared_distance, float row_norm) const;

  const Codebook* codebook_ = nullptr;
  const Kernels* simd_ = nullptr;
  AlignedVector<float> point_;
  AlignedVector<float> centered_point_;
  float norm_ = 1;
  double query_length_ = 1;
  /// The length that clamping removed from an l2 query in the index space, if there are no
  /// originals.
  double removed_length_ = 0;
  bool is_row_source_ = false;
  bool is_dot_ = false;
  /// False for a source that scores too few codes to repay the filling of lookup tables.
  bool uses_tables_ = true;
  bool has_prefilled_ = false;
  /// The squared distance that a source row's quantization error adds; subtracted from every
  /// estimate.
  float source_squared_error_ = 0;
  /// The argument of `set_error_margin`, in standard deviations.
  float error_margin_ = 0;
  /// The reciprocal of the maximum distortion.
  float distortion_factor_ = 1;

  /// Incremented for each new source, which invalidates the cached `QuantizedSource` values.
  std::uint64_t source_generation_ = 0;
  std::array<CentroidCoefficients, max_centroids> coefficients_{};
  /// For each filled centroid, `compute_code_deviation` of a code of scale 1.
  std::array<float, max_centroids> unit_deviations_{};
  /// The first `filled_count_` elements are the centroids whose `coefficients_` are computed.
  std::array<std::uint8_t, max_centroids> filled_centroids_{};
  std::size_t filled_count_ = 0;
  /// The quantized source for scoring codes, and for scoring rescore vectors, indexed by anchor.
  std::deque<QuantizedSource<std::int8_t>> code_queries_;
  std::deque<QuantizedSource<std::int16_t>> rescore_queries_;
};

}  // namespace bitsieve
