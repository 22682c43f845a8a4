#pragma once

#include <cstddef>
#include <vector>

namespace bitsieve {

/// Allocates `byte_count` bytes, or throws `std::bad_alloc`. A large buffer is a separate memory
/// mapping, so `free_buffer` returns it to the system immediately, whereas `free` may keep it in
/// the heap for the life of the process.
void* allocate_buffer(std::size_t byte_count);
void free_buffer(void* buffer, std::size_t byte_count) noexcept;

template <typename T>
struct PageAllocator {
  using value_type = T;

  PageAllocator() = default;
  template <typename Other>
  explicit PageAllocator(const PageAllocator<Other>& /*other*/) {}

  T* allocate(std::size_t count) { return static_cast<T*>(allocate_buffer(count * sizeof(T))); }
  void deallocate(T* buffer, std::size_t count) noexcept { free_buffer(buffer, count * sizeof(T)); }
  bool operator==(const PageAllocator&) const = default;
};

/// A vector for large temporary arrays. Capacity that was never written takes no physical memory.
template <typename T>
using PageVector = std::vector<T, PageAllocator<T>>;

template <typename T>
std::size_t get_used_bytes(const PageVector<T>& vector) {
  return vector.size() * sizeof(T);
}

}  // namespace bitsieve
