#pragma once

#include <vector>

#include "input_options.hpp"

namespace bitsieve::cli {

/// Converts the output of sentence-transformers' `quantize_embeddings` to floats.
class Dequantizer {
 public:
  /// Reads `options.ranges_file`, if it is set.
  explicit Dequantizer(const InputOptions& options);

  /// Maps each bit to 1 or -1, or each byte linearly to its dimension's range. Throws `RowError`.
  void apply(std::vector<float>& vector);

 private:
  void read_ranges(const std::string& file);
  void unpack_bits(std::vector<float>& vector) const;
  void scale_to_ranges(std::vector<float>& vector) const;

  Quantized precision_;
  std::optional<std::size_t> dim_;
  std::vector<float> min_values_;
  std::vector<float> max_values_;
  std::vector<std::uint8_t> bytes_;
};

}  // namespace bitsieve::cli
