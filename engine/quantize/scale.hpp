#pragma once

#include <cstddef>
#include <map>
#include <span>

#include "engine/quantize/codebook.hpp"

namespace bitsieve {

/// Counts vector lengths by binary exponent, to choose the scale of a `Codebook`.
class LengthHistogram {
 public:
  /// Ignores a `length` of 0, which every scale represents.
  void add_length(double length);

  /// Returns a power of two that maps every length into the representable range, or as many as
  /// possible. If it can, the range also covers length 1, so that ordinary vectors can follow
  /// extreme ones. Within those constraints, the median length maps to about 1.
  double choose_scale() const;

 private:
  std::map<int, std::size_t> counts_;
};

double compute_length(std::span<const float> vector);

/// Returns the scale for an empty codebook whose first batch is `vectors`.
double choose_scale(const Encoding& encoding, std::span<const float> vectors);

/// Returns whether a rescore vector represents a vector of `length` with full precision at `scale`.
bool is_representable(Metric metric, double scale, double length);

/// Throws `invalid_argument` for the first row of `vectors` that is not representable at `scale`,
/// unless `encoding` keeps originals, which hold any finite vector.
void check_vector_lengths(const Encoding& encoding, double scale, std::span<const float> vectors);

/// Runs the same check at the scale of `codebook` or, if that is empty, the scale that `vectors`
/// would set.
void check_vector_lengths(const Codebook& codebook, std::span<const float> vectors);

}  // namespace bitsieve
