#include "wal/checksum.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace bitsieve::wal {

std::uint64_t compute_checksum(Bytes bytes, std::uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

}  // namespace bitsieve::wal
