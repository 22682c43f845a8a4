#include "engine/quantize/originals.hpp"

#include <algorithm>
#include <cmath>

#include "engine/base/per_thread.hpp"

namespace bitsieve {
namespace {

/// A vector is scaled so that its maximum magnitude is between 2^14 and this value, the largest
/// fp16 below 2^15.
constexpr float max_scaled_fp16 = 32'752;
constexpr int scaled_exponent = 14;
using Exponent = std::int16_t;

}  // namespace

std::size_t get_original_bytes(const Encoding& encoding) {
  if (encoding.originals == Originals::fp16) return round_up(2 * (encoding.dim + 1), sizeof(float));
  return encoding.originals == Originals::fp32 ? encoding.dim * sizeof(float) : 0;
}

void write_fp16_vector(const Encoding& encoding, std::span<const float> vector, ByteWriter& out) {
  const Kernels& simd = get_kernels();
  const float max_magnitude = simd.find_max_magnitude(vector.data(), vector.size());
  const int exponent = max_magnitude > 0 ? std::ilogb(max_magnitude) - scaled_exponent : 0;
  auto& scaled_vector = get_per_thread<std::vector<float>, Encoding>();
  scaled_vector.resize(vector.size());
  simd.multiply(vector.data(), std::ldexp(1.0, -exponent), scaled_vector.data(),
                scaled_vector.size());
  if (std::ldexp(max_magnitude, -exponent) >
      max_scaled_fp16) {  // Rounding up could overflow on decoding.
    for (float& value : scaled_vector) value = std::clamp(value, -max_scaled_fp16, max_scaled_fp16);
  }
  std::byte* const row = out.append_zeros(get_original_bytes(encoding));
  store_value(row, static_cast<Exponent>(exponent));
  simd.encode_fp16(scaled_vector.data(), row + sizeof(Exponent), scaled_vector.size());
}

std::span<const float> read_original(const Encoding& encoding, Bytes stored,
                                     std::vector<float>& scratch) {
  if (encoding.originals == Originals::fp32) return view_as<float>(stored);
  const Kernels& simd = get_kernels();
  scratch.resize(encoding.dim);
  simd.decode_fp16(&stored[sizeof(Exponent)], scratch.data(), scratch.size());
  simd.multiply(scratch.data(), std::ldexp(1.0, load_value<Exponent>(stored.data())),
                scratch.data(), scratch.size());
  return scratch;
}

}  // namespace bitsieve
