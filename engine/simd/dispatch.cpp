#include <sys/auxv.h>

#include <cstdlib>
#include <string_view>

#include "engine/base/errors.hpp"
#include "engine/simd/kernels.hpp"

namespace bitsieve {

extern const Kernels portable_kernels;
extern const Kernels avx2_kernels;
extern const Kernels avx512_kernels;
extern const Kernels neon_kernels;

// The prefetch distances were measured on AMD Zen 5, the first AMD core with AVX512_VP2INTERSECT,
// and on Zen 3.
const std::size_t prefetch_distance = []() noexcept {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx512vp2intersect")) {
    return max_prefetch_distance;
  }
#endif
  return std::size_t{14};
}();

std::vector<const Kernels*> get_supported_kernels() {
  std::vector<const Kernels*> kernel_sets{&portable_kernels};
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    kernel_sets.push_back(&avx2_kernels);
  }
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni")) {
    kernel_sets.push_back(&avx512_kernels);
  }
#elif defined(__aarch64__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) kernel_sets.push_back(&neon_kernels);
#endif
  return kernel_sets;
}

const Kernels& get_kernels() {
  static const Kernels* const selected_kernels = [] {
    const auto kernel_sets = get_supported_kernels();
    const char* requested_name = std::getenv("BITSIEVE_KERNELS");
    if (requested_name == nullptr) return kernel_sets.back();
    for (const Kernels* kernels : kernel_sets) {
      if (std::string_view(requested_name) == kernels->name) return kernels;
    }
    throw_invalid_argument(
        "BITSIEVE_KERNELS must name a kernel set that this CPU and build support, got \"{}\"",
        requested_name);
  }();
  return *selected_kernels;
}

}  // namespace bitsieve
