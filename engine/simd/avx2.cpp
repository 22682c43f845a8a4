#include "engine/simd/avx2.hpp"

#include "engine/simd/avx2_table_lookup.hpp"

namespace bitsieve {
namespace {

/// Adds the functions that AVX-512 does not inherit, because it has faster instructions.
struct Avx2Only : Avx2 {
  using TableLookup = Avx2TableLookup;

  static std::int32_t round_to_int8(const float* in, float factor, std::int8_t* out,
                                    std::size_t n) {
    __m256i sums = _mm256_setzero_si256();
    for (std::size_t i = 0; i < n; i += 32) {
      const auto round_sixteen = [&](std::size_t offset) {
        const auto round_eight = [&](const float* values) {
          return _mm256_cvtps_epi32(_mm256_mul_ps(_mm256_loadu_ps(values), _mm256_set1_ps(factor)));
        };
        return _mm256_packs_epi32(round_eight(in + offset), round_eight(in + offset + 8));
      };
      const __m256i levels = _mm256_packs_epi16(round_sixteen(i), round_sixteen(i + 16));
      sums = _mm256_add_epi32(sums,
                              _mm256_madd_epi16(_mm256_maddubs_epi16(_mm256_set1_epi8(1), levels),
                                                _mm256_set1_epi16(1)));
      _mm256_storeu_si256(
          reinterpret_cast<__m256i*>(out + i),
          _mm256_permutevar8x32_epi32(levels, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
    }
    sums = _mm256_hadd_epi32(sums, sums);
    sums = _mm256_hadd_epi32(sums, sums);
    return _mm256_extract_epi32(sums, 0) + _mm256_extract_epi32(sums, 4);
  }
};

}  // namespace

extern const Kernels avx2_kernels = SharedKernels<Avx2Only>::make_table("avx2");

}  // namespace bitsieve
