// Prints the nanoseconds per cache line for reads of LINES_PER_READ consecutive lines at random
// offsets in an array of ARRAY_BYTES. Every address is prefetched, and the fastest prefetch
// distance is reported, so the result is a lower bound for a search.
//   bitsieve_line_cost ARRAY_BYTES LINES_PER_READ

#include <algorithm>
#include <chrono>
#include <iostream>
#include <random>
#include <string>

#include "engine/base/pages.hpp"
#include "engine/simd/kernels.hpp"

int main(int argc, char** argv) try {
  using namespace bitsieve;
  if (argc != 3)
    throw std::invalid_argument("usage: bitsieve_line_cost ARRAY_BYTES LINES_PER_READ");
  const Mapping array = allocate_pages(std::stoull(argv[1]));
  const std::size_t lines_per_read = std::stoull(argv[2]);
  advise_memory(array.bytes, Advice::huge_pages);
  std::fill(array.bytes.begin(), array.bytes.end(), std::byte{1});

  std::mt19937_64 rng(std::random_device{}());
  std::vector<const volatile std::byte*> lines;
  while (lines.size() < 4'000'000) {
    const std::size_t first_line = rng() % (array.bytes.size() / cache_line_bytes - lines_per_read);
    for (std::size_t i = 0; i < lines_per_read; ++i)
      lines.push_back(&array.bytes[(first_line + i) * cache_line_bytes]);
  }
  std::chrono::duration<double, std::nano> min_duration = std::chrono::hours(1);
  for (const std::size_t prefetch_distance : {16, 32, 64, 128, 256}) {
    const auto start = std::chrono::steady_clock::now();
    for (std::size_t i = prefetch_distance; i < lines.size(); ++i) {
      __builtin_prefetch(const_cast<const std::byte*>(lines[i]));
      [[maybe_unused]] const std::byte value = *lines[i - prefetch_distance];
    }
    min_duration =
        std::min<decltype(min_duration)>(min_duration, std::chrono::steady_clock::now() - start);
  }
  std::cout << min_duration.count() / static_cast<double>(lines.size()) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
