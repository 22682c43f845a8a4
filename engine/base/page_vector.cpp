#include "engine/base/page_vector.hpp"

#include <sys/mman.h>

#include <new>

namespace bitsieve {
namespace {

constexpr std::size_t min_mapped_bytes = std::size_t{64} << 10;

}  // namespace

void* allocate_buffer(std::size_t byte_count) {
  if (byte_count < min_mapped_bytes) return ::operator new(byte_count);
  void* const buffer =
      ::mmap(nullptr, byte_count, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (buffer == MAP_FAILED) throw std::bad_alloc();
  return buffer;
}

void free_buffer(void* buffer, std::size_t byte_count) noexcept {
  if (byte_count < min_mapped_bytes) {
    ::operator delete(buffer);
  } else {
    ::munmap(buffer, byte_count);
  }
}

}  // namespace bitsieve
