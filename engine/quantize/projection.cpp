#include "engine/quantize/projection.hpp"

#include <Eigen/Eigenvalues>
#include <algorithm>
#include <cmath>

#include "engine/base/errors.hpp"
#include "engine/base/per_thread.hpp"
#include "engine/base/progress_phase.hpp"

namespace bitsieve {
namespace {

using Eigen::Index;

/// Returns the second moment matrix of `sample`, with only its lower triangle set. Double precision
/// preserves the variance of data that is far from the origin.
Eigen::MatrixXd compute_second_moments(const Encoding& encoding, std::span<const float> sample,
                                       std::span<const float> weights) {
  constexpr Index batch_size = 256;
  const auto dim = static_cast<Index>(encoding.dim);
  const Eigen::Map<const Eigen::MatrixXf> vectors(sample.data(), dim, std::ssize(sample) / dim);
  Eigen::MatrixXd moments = Eigen::MatrixXd::Zero(dim, dim);
  const ProgressPhase phase("fitting", vectors.cols());
  for (Index first = 0; first < vectors.cols(); first += batch_size) {
    phase.report(first);
    Eigen::MatrixXd batch =
        vectors.middleCols(first, std::min(batch_size, vectors.cols() - first)).cast<double>();
    for (Index i = 0; i < batch.cols(); ++i) {
      if (encoding.metric == Metric::cosine) batch.col(i).normalize();
      if (!weights.empty()) batch.col(i) *= std::sqrt(double{weights[first + i]});
    }
    moments.selfadjointView<Eigen::Lower>().rankUpdate(batch);
  }
  return moments;
}

}  // namespace

Projection Projection::fit(const Encoding& encoding, std::span<const float> sample,
                           std::span<const float> weights) {
  // The eigendecomposition takes up to minutes and has no progress callback, so a cancelled call
  // detaches it.
  const auto shared_solver = std::make_shared<Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd>>();
  ProgressPhase("fitting", 0)
      .run_detachable([shared_solver, moments = compute_second_moments(encoding, sample, weights)] {
        shared_solver->compute(moments);
      });
  const auto& solver = *shared_solver;
  if (solver.info() != Eigen::Success) {
    throw_invalid_argument("PCA does not converge on this sample");
  }
  Projection projection(encoding);
  projection.directions_.resize(encoding.index_dim * projection.stride_);
  for (std::size_t rank = 0; rank < encoding.index_dim; ++rank) {
    const double* direction =
        solver.eigenvectors().data() + (encoding.dim - 1 - rank) * encoding.dim;
    std::copy_n(direction, encoding.dim, &projection.directions_[rank * projection.stride_]);
  }
  return projection;
}

Projection Projection::load(const Encoding& encoding, ByteReader in) {
  Projection projection(encoding);
  const auto values = in.read_array<float>();
  const auto is_in_range = [](float value) { return std::abs(value) <= 1; };
  in.require(values.size() == encoding.index_dim * projection.stride_ &&
                 std::all_of(values.begin(), values.end(), is_in_range),
             "the projection is malformed");
  projection.directions_.assign(values.begin(), values.end());
  return projection;
}

Projection Projection::truncate_directions(std::size_t index_dim) const {
  Projection truncated_projection = *this;
  truncated_projection.directions_.resize(index_dim * stride_);
  return truncated_projection;
}

void Projection::reduce(const float* vector, double factor, float* out) const {
  auto& padded_vector = get_per_thread<AlignedVector<float>, Projection>();
  padded_vector.assign(stride_, 0);
  const Kernels& simd = get_kernels();
  simd.multiply(vector, factor, padded_vector.data(), dim_);
  for (std::size_t offset = 0; offset < directions_.size(); offset += stride_) {
    *out++ = simd.dot(&directions_[offset], padded_vector.data(), stride_);
  }
}

void Projection::restore(const float* coordinates, float* out) const {
  std::fill_n(out, dim_, 0.0F);
  for (std::size_t offset = 0; offset < directions_.size(); offset += stride_) {
    get_kernels().add_multiple(&directions_[offset], *coordinates++, out, dim_);
  }
}

}  // namespace bitsieve
