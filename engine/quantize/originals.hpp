#pragma once

#include <span>
#include <vector>

#include "engine/quantize/encoding.hpp"

namespace bitsieve {

/// Returns the stored size of one original vector. An fp16 original is a shared binary exponent
/// followed by the fp16 values, so that its precision does not depend on its length.
std::size_t get_original_bytes(const Encoding& encoding);

/// Appends the fp16 encoding of `vector` to `out`.
void write_fp16_vector(const Encoding& encoding, std::span<const float> vector, ByteWriter& out);

/// Decodes an original. The result points into `stored` or `scratch`. `encoding` must keep
/// originals.
std::span<const float> read_original(const Encoding& encoding, Bytes stored,
                                     std::vector<float>& scratch);

}  // namespace bitsieve
