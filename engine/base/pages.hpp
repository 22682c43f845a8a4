#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "engine/base/bytes.hpp"

namespace bitsieve {

/// A mapped range of memory. It stays valid while any copy of `owner` exists.
struct Mapping {
  std::span<std::byte> bytes;
  std::shared_ptr<void> owner;
};

inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

/// Returns `size` zeroed bytes, aligned for huge pages. A page uses no physical memory until it is
/// accessed.
Mapping allocate_pages(std::size_t size);

enum class Advice {
  huge_pages,  ///< Access is random, so small pages would cause frequent TLB misses.
  will_need,   ///< Prefetch the range from disk.
  dont_need,   ///< Remove the range from the resident set. Only for unmodified file mappings.
};

/// Calls `madvise` on `bytes`. Errors and unsupported advice are ignored.
void advise_memory(Bytes bytes, Advice advice);

}  // namespace bitsieve
