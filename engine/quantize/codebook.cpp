#include "engine/quantize/codebook.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/base/checksum.hpp"
#include "engine/quantize/scale.hpp"

namespace bitsieve {

Codebook::Codebook(const Encoding& encoding, std::shared_ptr<const Projection> projection)
    : encoding_(encoding),
      projection_(std::move(projection)),
      padded_dim_(encoding.get_padded_dim()),
      signs_(rotation_rounds * padded_dim_) {
  for (std::size_t i = 0; i < signs_.size(); ++i) {
    signs_[i] = mix_hash(mix_hash(encoding.rotation_seed) + i) % 2 == 0 ? 1.0F : -1.0F;
  }
}

Codebook::Scaling Codebook::compute_scaling(std::span<const float> vector, float norm_limit) const {
  const double length = compute_length(vector);
  const double norm = std::min(length * scale_, double{norm_limit});
  return {length > 0 ? (get_metric() == Metric::l2 ? norm : 1) / length : 0,
          get_metric() == Metric::cosine ? 1.0F : static_cast<float>(norm)};
}

float Codebook::scale_full_vector(std::span<const float> vector, float* out) const {
  const auto [factor, norm] = compute_scaling(vector, max_norm);
  get_kernels().multiply(vector.data(), factor, out, get_dim());
  return norm;
}

float Codebook::project(std::span<const float> vector, float* out, float norm_limit) const {
  const auto [factor, norm] = compute_scaling(vector, norm_limit);
  const std::size_t index_dim = encoding_.index_dim;
  if (projection_) {
    projection_->reduce(vector.data(), factor, out);
  } else {
    get_kernels().multiply(vector.data(), factor, out, index_dim);
  }
  std::fill(out + index_dim, out + padded_dim_, 0.0F);
  if (encoding_.is_reduced() && get_metric() != Metric::l2) {
    // A vector that is reduced to zero gets an arbitrary unit direction.
    if (compute_length({out, index_dim}) == 0) out[index_dim - 1] = 1;
    get_kernels().multiply(out, 1 / compute_length({out, index_dim}), out, index_dim);
  }
  get_kernels().rotate(out, signs_.data(), padded_dim_);
  return norm;
}

void Codebook::restore(float* point, float norm, float* out) const {
  get_kernels().unrotate(point, signs_.data(), padded_dim_);
  if (projection_) {
    projection_->restore(point, out);
  } else {
    std::fill(std::copy_n(point, encoding_.index_dim, out), out + get_dim(), 0.0F);
  }
  double factor = 1 / scale_;
  if (const double length = compute_length({out, get_dim()});
      get_metric() != Metric::l2 && length > 0) {
    factor = (get_metric() == Metric::dot ? norm / scale_ : 1) / length;
  }
  // Rounding errors must not make a component overflow the float range.
  factor = std::min(factor, 0.999 * std::numeric_limits<float>::max() /
                                std::max(get_kernels().find_max_magnitude(out, get_dim()), 1e-30F));
  get_kernels().multiply(out, factor, out, get_dim());
}

std::uint32_t Codebook::find_free_index() const {
  std::uint32_t index = 0;
  while (index < size() && (states_[index] != State::released || reuse_suspension_count > 0))
    ++index;
  return index;
}

void Codebook::set_centroid(std::size_t index, std::span<const float> centroid,
                            std::uint32_t anchor) {
  centroids_[index].assign(centroid.begin(), centroid.end());
  anchors_[index] = anchor;
  is_zero_[index] = std::ranges::all_of(centroid, [](float value) { return value == 0; });
  states_[index] = State::active;
  size_.store(std::max(size(), index + 1), std::memory_order_release);
  write_counts_[index] = ++write_count_;
}

bool Codebook::advance_state(std::size_t index, State state) {
  for (State current = states_[index]; current < state;) {
    if (states_[index].compare_exchange_weak(current, state)) return true;
  }
  return false;
}

void Codebook::exclude_centroid(std::size_t index) {
  if (advance_state(index, State::excluded)) ++exclusion_count_;
}

void Codebook::erase_centroid(std::size_t index) {
  if (advance_state(index, State::erased)) ++erasure_count_;
}

void Codebook::save(std::size_t first, std::size_t last, ByteWriter& out) const {
  out.write_value(last > 0 ? scale_ : 1.0);
  out.write_value<std::uint64_t>(first);
  out.write_value<std::uint64_t>(last);
  for (std::size_t index = first; index < last; ++index) {
    // A centroid that was set during this call may have an anchor beyond `last`. Its transaction
    // is in the log.
    if (is_erased(index) || (first == 0 && get_anchor(index) >= last)) {
      out.write_value(static_cast<std::uint32_t>(index));
      out.write_array(AlignedVector<float>(padded_dim_));
    } else {
      out.write_value(get_anchor(index));
      out.write_array(centroids_[index]);
    }
  }
}

void Codebook::load(ByteReader in) {
  const auto scale = in.read_value<double>();
  const auto first = in.read_value<std::uint64_t>();
  const auto last = in.read_value<std::uint64_t>();
  in.require(scale > 1e-60 && scale < 1e60, "the scale is out of range");
  in.require(first <= size() && last <= max_centroids, "centroids are out of order");
  std::vector<std::pair<std::uint32_t, std::vector<float>>> centroids;
  for (std::size_t index = first; index < last; ++index) {
    const auto anchor = in.read_value<std::uint32_t>();
    const auto& values = centroids.emplace_back(anchor, in.read_array<float>()).second;
    const auto is_in_range = [](float value) { return std::abs(value) <= 2 * max_norm; };
    in.require(anchor < std::max<std::size_t>(last, size()) && values.size() == padded_dim_ &&
                   std::ranges::all_of(values, is_in_range),
               "a centroid is malformed");
  }
  if (size() == 0) scale_ = scale;
  for (std::size_t index = first; index < last; ++index) {
    const auto& [anchor, values] = centroids[index - first];
    // A writer replays its own transactions, whose centroids other threads may be reading.
    const bool is_present =
        index < size() && (is_erased(index) || (anchor == get_anchor(index) &&
                                                std::ranges::equal(values, centroids_[index])));
    if (!is_present) set_centroid(index, values, anchor);
  }
}

}  // namespace bitsieve
