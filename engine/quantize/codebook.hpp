#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "bitsieve/options.hpp"
#include "engine/base/bytes.hpp"
#include "engine/quantize/projection.hpp"
#include "engine/simd/kernels.hpp"

namespace bitsieve {

/// Defines the index space, in which every metric uses squared Euclidean distance, and holds its
/// centroids.
///
/// A vector is mapped to it by reduction to `index_dim`, scaling (to unit length, except under l2),
/// zero padding and a random rotation. A centroid never changes while a row uses it, so a new
/// cluster requires no re-encoding. One thread may add centroids while others read.
///
/// Centroid 0 is the origin, except in older databases. If centroid 0 is the origin, centroid 1 is
/// *provisional*: the mean of a small first batch, or zero if the first batch was large.
class Codebook {
 public:
  /// Longer vectors are clamped to this norm, so that squared distances fit in a float.
  static constexpr float max_norm = 1e15F;

  /// `projection` must be set if `encoding` uses PCA.
  explicit Codebook(const Encoding& encoding, std::shared_ptr<const Projection> projection = {});

  const Encoding& get_encoding() const { return encoding_; }
  const std::shared_ptr<const Projection>& get_projection() const { return projection_; }
  std::size_t get_dim() const { return encoding_.dim; }
  std::size_t get_padded_dim() const { return padded_dim_; }
  Metric get_metric() const { return encoding_.metric; }

  /// Maps `vector` to the index space, writing `get_padded_dim()` values to `out`. Returns its
  /// norm: its length times `get_scale()`, clamped to `norm_limit`, or 1 under cosine.
  float project(std::span<const float> vector, float* out, float norm_limit = max_norm) const;
  /// Like `project`, but only scales `vector`, and writes `get_dim()` values.
  float scale_full_vector(std::span<const float> vector, float* out) const;
  /// Inverts `project`, except for dimensions lost by reduction. Overwrites `point`, and writes
  /// `get_dim()` values to `out`.
  void restore(float* point, float norm, float* out) const;

  /// Returns the power of two that maps the data's typical length into the representable range.
  double get_scale() const { return scale_; }
  /// May be called only while the codebook has no centroid.
  void set_scale(double scale) { scale_ = scale; }

  std::size_t size() const { return size_.load(std::memory_order_acquire); }
  const float* get_centroid(std::size_t index) const { return centroids_[index].data(); }

  /// Returns the anchor of centroid `index`: another nearby centroid, or itself. A query is
  /// quantized relative to the anchor. Most data has one anchor, so a query is quantized once; a
  /// tight, distant cluster has its own, so that quantization error stays below the distances
  /// within it.
  std::uint32_t get_anchor(std::size_t index) const { return anchors_[index]; }

  /// Returns the index for the next new centroid: a released one, or else `size()`.
  std::uint32_t find_free_index() const;
  /// `index` must be the result of `find_free_index`, or `size()`.
  void set_centroid(std::size_t index, std::span<const float> centroid, std::uint32_t anchor);
  void append_centroid(std::span<const float> centroid, std::uint32_t anchor) {
    set_centroid(size(), centroid, anchor);
  }
  /// Returns the number of calls of `set_centroid`, in total and up to the last for `index`.
  std::size_t get_write_count() const { return write_count_; }
  std::size_t get_write_count(std::size_t index) const { return write_counts_[index]; }

  bool is_zero(std::size_t index) const { return is_zero_[index]; }
  bool is_provisional(std::size_t index) const { return index == 1 && is_zero(0); }

  /// Prevents later writes from using centroid `index` for a row or as an anchor. Thread-safe.
  void exclude_centroid(std::size_t index);
  bool is_excluded(std::size_t index) const { return states_[index] >= State::excluded; }
  /// Returns how many times a centroid has been excluded.
  std::size_t get_exclusion_count() const { return exclusion_count_; }

  /// Makes `save` write zeros for centroid `index`, which must be excluded and unused by live rows.
  /// Its values stay in memory, for the rows of older snapshots.
  void erase_centroid(std::size_t index);
  bool is_erased(std::size_t index) const { return states_[index] >= State::erased; }
  /// Returns how many times a centroid has been erased.
  std::size_t get_erasure_count() const { return erasure_count_; }

  /// Reserves the erased centroid `index` for one call of `release_centroid`. Returns false if it
  /// is already reserved or released.
  bool retire_centroid(std::size_t index) { return advance_state(index, State::retired); }
  /// Lets a new centroid replace centroid `index`, which no snapshot may use any more.
  void release_centroid(std::size_t index) { states_[index] = State::released; }
  /// While this is positive, `find_free_index` returns no released index.
  std::atomic<int> reuse_suspension_count{0};

  /// Serializes the scale and the centroids `[first, last)`.
  void save(std::size_t first, std::size_t last, ByteWriter& out) const;
  /// Sets the serialized centroids, replacing any different ones at their indexes.
  void load(ByteReader in);

 private:
  enum class State : std::uint8_t { active, excluded, erased, retired, released };

  /// Returns false, and changes nothing, if centroid `index` has already reached `state`.
  bool advance_state(std::size_t index, State state);

  /// The factor by which `project` multiplies a vector, and the norm that it returns.
  struct Scaling {
    double factor;
    float norm;
  };
  Scaling compute_scaling(std::span<const float> vector, float norm_limit) const;

  Encoding encoding_;
  std::shared_ptr<const Projection> projection_;
  std::size_t padded_dim_;
  double scale_ = 1;
  /// The random signs of the rotation. See `Kernels::rotate`.
  AlignedVector<float> signs_;
  std::array<AlignedVector<float>, max_centroids> centroids_;
  std::array<std::atomic<std::uint32_t>, max_centroids> anchors_{};
  std::atomic<std::size_t> size_{0};
  std::array<std::atomic<bool>, max_centroids> is_zero_{};
  std::array<std::atomic<State>, max_centroids> states_{};
  std::array<std::size_t, max_centroids> write_counts_{};
  std::atomic<std::size_t> write_count_{0};
  std::atomic<std::size_t> exclusion_count_{0};
  std::atomic<std::size_t> erasure_count_{0};
};

}  // namespace bitsieve
