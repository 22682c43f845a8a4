#include "engine/base/pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>

namespace bitsieve {

Mapping allocate_pages(std::size_t size) {
  const std::size_t reserved_bytes = size + huge_page_bytes;
  void* start = ::mmap(nullptr, reserved_bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw_error(ErrorCode::io_error, "out of memory for {} bytes", size);
  std::shared_ptr<void> owner(
      start, [reserved_bytes](void* address) { ::munmap(address, reserved_bytes); });
  std::size_t available_bytes = reserved_bytes;
  return {
      {static_cast<std::byte*>(std::align(huge_page_bytes, size, start, available_bytes)), size},
      owner};
}

void advise_memory(Bytes bytes, Advice advice) {
  static const auto page_bytes = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  int native_advice = advice == Advice::will_need ? MADV_WILLNEED : MADV_DONTNEED;
  if (advice == Advice::huge_pages) {
#ifdef MADV_HUGEPAGE
    native_advice = MADV_HUGEPAGE;
#else
    return;
#endif
  }
  const std::size_t page_offset = reinterpret_cast<std::uintptr_t>(bytes.data()) % page_bytes;
  std::byte* const start = const_cast<std::byte*>(bytes.data()) - page_offset;
  const std::size_t size = bytes.size() + page_offset;
  // One call prefetches at most the device's readahead size, which may be as small as 128 KiB.
  const std::size_t chunk_bytes = advice == Advice::will_need ? std::size_t{128} << 10 : size;
  for (std::size_t offset = 0; offset < size; offset += chunk_bytes) {
    ::madvise(start + offset, std::min(chunk_bytes, size - offset), native_advice);
  }
}

}  // namespace bitsieve
