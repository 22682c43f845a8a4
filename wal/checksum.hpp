#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace bitsieve::wal {

using Bytes = std::span<const std::byte>;

/// Returns the 64-bit XXH3 hash of `bytes`.
std::uint64_t compute_checksum(Bytes bytes, std::uint64_t seed = 0);

/// A bijective integer hash. The file format depends on its values.
constexpr std::uint64_t mix_hash(std::uint64_t value) {
  for (int round = 0; round < 3; ++round) value = (value ^ (value >> 31)) * 0x9e3779b97f4a7c15;
  return value ^ (value >> 31);
}

}  // namespace bitsieve::wal
