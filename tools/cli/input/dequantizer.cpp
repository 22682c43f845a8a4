#include "dequantizer.hpp"

#include <cmath>
#include <format>

#include "row_reader.hpp"

namespace bitsieve::cli {

Dequantizer::Dequantizer(const InputOptions& options)
    : precision_(options.quantized.value_or(Quantized::none)), dim_(options.dim) {
  if (!options.ranges_file.empty()) read_ranges(options.ranges_file);
}

void Dequantizer::read_ranges(const std::string& file) {
  const auto reader = RowReader::open(file, {});
  InputRow min_row;
  InputRow max_row;
  if (InputRow extra_row; !reader->read_row(min_row) || !reader->read_row(max_row) ||
                          reader->read_row(extra_row) ||
                          min_row.vector.size() != max_row.vector.size()) {
    reader->get_source().throw_file_error(
        "must have two rows: each dimension's minimum, then its maximum");
  }
  min_values_ = std::move(min_row.vector);
  max_values_ = std::move(max_row.vector);
  for (std::size_t i = 0; i < min_values_.size(); ++i) {
    if (!(min_values_[i] <= max_values_[i]))
      reader->get_source().throw_file_error(
          std::format("has a minimum that is NaN or above the maximum at position {}", i));
  }
}

void Dequantizer::apply(std::vector<float>& vector) {
  if (precision_ == Quantized::none) return;
  const float min_value =
      precision_ == Quantized::binary || precision_ == Quantized::int8 ? -128 : 0;
  bytes_.clear();
  for (const float value : vector) {
    if (!(value >= min_value && value <= min_value + 255) || value != std::trunc(value)) {
      throw RowError(
          "the vector has {:g} at position {}, but {} requires integers from {:g} to {:g}", value,
          bytes_.size(), quantized_names.at(static_cast<std::size_t>(precision_)), min_value,
          min_value + 255);
    }
    bytes_.push_back(static_cast<std::uint8_t>(value - min_value));
  }
  precision_ == Quantized::ubinary || precision_ == Quantized::binary ? unpack_bits(vector)
                                                                      : scale_to_ranges(vector);
}

void Dequantizer::unpack_bits(std::vector<float>& vector) const {
  const std::size_t dim = dim_.value_or(8 * bytes_.size());
  if ((dim + 7) / 8 != bytes_.size()) {
    throw RowError("the vector has {} bytes, but {} bits require {}", bytes_.size(), dim,
                   (dim + 7) / 8);
  }
  if (dim > max_dim) throw RowError("the vector has more than {} bits", max_dim);
  vector.resize(dim);
  for (std::size_t i = 0; i < dim; ++i) vector[i] = (bytes_[i / 8] << i % 8 & 0x80) != 0 ? 1 : -1;
}

void Dequantizer::scale_to_ranges(std::vector<float>& vector) const {
  if (vector.size() != min_values_.size()) {
    throw RowError("the vector has {} dimensions, but the ranges have {}", vector.size(),
                   min_values_.size());
  }
  for (std::size_t i = 0; i < vector.size(); ++i)
    vector[i] =
        min_values_[i] + static_cast<float>(bytes_[i]) * (max_values_[i] - min_values_[i]) / 255;
}

}  // namespace bitsieve::cli
