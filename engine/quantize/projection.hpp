#pragma once

#include <span>

#include "engine/quantize/encoding.hpp"

namespace bitsieve {

/// The maximum input dimension of PCA. It bounds the time of fitting, which is cubic in the
/// dimension.
inline constexpr std::size_t max_pca_dim = 4096;

/// An orthonormal basis for dimensionality reduction by uncentered PCA.
///
/// Taking the principal components about the origin instead of the mean keeps the map linear, so it
/// is valid for every metric, and costs at most one direction.
class Projection {
 public:
  /// `sample` holds vectors of `encoding.dim` values. `weights` is empty, or has one value per
  /// vector.
  static Projection fit(const Encoding& encoding, std::span<const float> sample,
                        std::span<const float> weights);
  static Projection load(const Encoding& encoding, ByteReader in);
  void save(ByteWriter& out) const { out.write_array(directions_); }

  /// Returns the first `index_dim` directions, which equal a fit at that dimension.
  Projection truncate_directions(std::size_t index_dim) const;

  /// Writes the coordinates of `factor * vector` in this basis to `out`.
  void reduce(const float* vector, double factor, float* out) const;
  /// Writes the vector that has these `coordinates` to `out`.
  void restore(const float* coordinates, float* out) const;

 private:
  explicit Projection(const Encoding& encoding)
      : dim_(encoding.dim), stride_(round_up(dim_, group_dims)) {}

  std::size_t dim_;
  std::size_t stride_;
  /// The principal directions in descending order of eigenvalue, each padded with zeros to
  /// `stride_`.
  AlignedVector<float> directions_;
};

}  // namespace bitsieve
