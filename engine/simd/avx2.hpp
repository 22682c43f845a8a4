#pragma once

#include <immintrin.h>

#include "engine/simd/shared_kernels.hpp"

namespace bitsieve {
// The unnamed namespace gives each translation unit its own copy, compiled for its instruction set.
namespace {

struct Avx2 {
  using Arch = xsimd::fma3<xsimd::avx2>;

  /// A sum in 16-bit lanes, before horizontal reduction.
  using PartialSums = __m256i;

  static __m128i load_16_bytes(const void* address) {
    return _mm_loadu_si128(static_cast<const __m128i*>(address));
  }
  static __m256i load_32_bytes(const void* address) {
    return _mm256_loadu_si256(static_cast<const __m256i*>(address));
  }

  /// Writes the horizontal sums of four registers of 32-bit lanes to `out`.
  static void store_horizontal_sums(const __m256i* sums, float* out) {
    const __m256i halves =
        _mm256_hadd_epi32(_mm256_hadd_epi32(sums[0], sums[1]), _mm256_hadd_epi32(sums[2], sums[3]));
    _mm_storeu_ps(out, _mm_cvtepi32_ps(_mm_add_epi32(_mm256_castsi256_si128(halves),
                                                     _mm256_extracti128_si256(halves, 1))));
  }

  /// Broadcasts a group's 16 bytes to both halves of a register and shifts the upper half by one
  /// bit. Each of four masks then selects 32 consecutive dimensions, and VPSIGNB zeroes the other
  /// levels.
  static PartialSums sum_selected_levels(const std::byte* code, const std::int8_t* levels,
                                         std::size_t group_count) {
    const __m256i ones = _mm256_set1_epi8(1);
    __m256i sums = _mm256_setzero_si256();
    for (std::size_t group = 0; group < group_count; ++group, levels += group_dims) {
      const __m256i bits =
          _mm256_srlv_epi32(_mm256_broadcastsi128_si256(load_16_bytes(code + 16 * group)),
                            _mm256_setr_epi32(0, 0, 0, 0, 1, 1, 1, 1));
      const auto select_levels = [&](std::size_t step) {
        const __m256i mask = _mm256_set1_epi8(static_cast<char>(1U << (2 * step)));
        return _mm256_sign_epi8(load_32_bytes(levels + 32 * step), _mm256_and_si256(bits, mask));
      };
      const __m256i bytes = _mm256_add_epi8(_mm256_add_epi8(select_levels(0), select_levels(1)),
                                            _mm256_add_epi8(select_levels(2), select_levels(3)));
      sums = _mm256_add_epi16(sums, _mm256_maddubs_epi16(ones, bytes));
    }
    return sums;
  }

  static void reduce_four_sums(const PartialSums* partial_sums, float* out) {
    __m256i sums[4];
    for (std::size_t i = 0; i < 4; ++i)
      sums[i] = _mm256_madd_epi16(partial_sums[i], _mm256_set1_epi16(1));
    store_horizontal_sums(sums, out);
  }

  /// Returns the offset, possibly negative, of a load of `Words` words that includes word `word`.
  /// The load never extends past the last word, because even a masked lane waits for its cache
  /// line.
  template <std::ptrdiff_t Words>
  static std::ptrdiff_t get_load_offset(std::size_t word, std::size_t word_count) {
    const auto preferred_offset = static_cast<std::ptrdiff_t>(word);
    const auto max_offset = static_cast<std::ptrdiff_t>(word_count) - Words;
    return preferred_offset < max_offset ? preferred_offset : max_offset;
  }

  /// Each lane extracts one link from the word in which it starts and the following word.
  static std::uint32_t unpack_links(const std::uint32_t* packed, std::size_t word_count,
                                    std::size_t link_bits, std::size_t count, std::uint32_t* out) {
    const auto broadcast = [](std::size_t value) {
      return _mm256_set1_epi32(static_cast<int>(value));
    };
    const __m256i lane = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    const __m256i bit_offsets = _mm256_mullo_epi32(lane, broadcast(link_bits));
    __m256i max_node_id = _mm256_setzero_si256();
    for (std::size_t i = 0; i < count; i += 8) {
      const __m256i bits = _mm256_add_epi32(bit_offsets, broadcast(i * link_bits));
      const auto gather_words = [&](std::size_t word_offset) {
        const std::ptrdiff_t first =
            get_load_offset<8>(i * link_bits / 32 + word_offset, word_count);
        const __m256i loaded_words =
            _mm256_maskload_epi32(reinterpret_cast<const int*>(packed + first),
                                  _mm256_cmpgt_epi32(lane, broadcast(-first - 1)));
        return _mm256_permutevar8x32_epi32(
            loaded_words,
            _mm256_add_epi32(_mm256_srli_epi32(bits, 5), broadcast(word_offset - first)));
      };
      const __m256i shift = _mm256_and_si256(bits, broadcast(31));
      const __m256i unmasked_links = _mm256_or_si256(
          _mm256_srlv_epi32(gather_words(0), shift),
          _mm256_sllv_epi32(gather_words(1), _mm256_sub_epi32(broadcast(32), shift)));
      const __m256i links = _mm256_and_si256(
          _mm256_and_si256(unmasked_links, broadcast((std::size_t{1} << link_bits) - 1)),
          _mm256_cmpgt_epi32(broadcast(count - i), lane));
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + i), links);
      max_node_id = _mm256_max_epu32(max_node_id, links);
    }
    __m128i half = _mm_max_epu32(_mm256_castsi256_si128(max_node_id),
                                 _mm256_extracti128_si256(max_node_id, 1));
    half = _mm_max_epu32(half, _mm_srli_si128(half, 8));
    return _mm_cvtsi128_si32(_mm_max_epu32(half, _mm_srli_si128(half, 4)));
  }

  static std::uint64_t compare_below(const float* values, float limit) {
    std::uint64_t bits = 0;
    for (std::size_t i = 0; i < values_per_mask; i += 8) {
      const __m256 is_below =
          _mm256_cmp_ps(_mm256_loadu_ps(values + i), _mm256_set1_ps(limit), _CMP_LT_OQ);
      bits |= static_cast<std::uint64_t>(_mm256_movemask_ps(is_below)) << i;
    }
    return bits;
  }

  static std::uint64_t gather_low_bits(const BeamKey* keys) {
    std::uint64_t bits = 0;
    for (std::size_t i = 0; i < keys_per_batch; i += 4) {
      const __m256d signs = _mm256_castsi256_pd(_mm256_slli_epi64(load_32_bytes(keys + i), 63));
      bits |= static_cast<std::uint64_t>(_mm256_movemask_pd(signs)) << i;
    }
    return bits;
  }

  static void expand_signs(const std::byte* code, float scale, const float* center, float* out,
                           std::size_t n) {
    const __m256 negative_scale = _mm256_set1_ps(-scale);
    const __m256 sign_bit = _mm256_set1_ps(-0.0F);
    for (std::size_t group = 0; group < n; group += group_dims) {
      for (std::size_t half = 0; half < 16; half += 8, code += 8) {
        const __m256i bytes = _mm256_cvtepu8_epi32(_mm_loadu_si64(code));
        for (std::size_t j = 0; j < 8; ++j) {
          const std::size_t offset = group + 16 * j + half;
          const __m256i bit = _mm256_slli_epi32(bytes, static_cast<int>(31 - j));
          const __m256 sign_flip = _mm256_and_ps(_mm256_castsi256_ps(bit), sign_bit);
          _mm256_storeu_ps(out + offset, _mm256_add_ps(_mm256_loadu_ps(center + offset),
                                                       _mm256_xor_ps(negative_scale, sign_flip)));
        }
      }
    }
  }

  static void encode_fp16(const float* in, std::byte* out, std::size_t dim) {
    std::size_t i = 0;
    for (; i + 8 <= dim; i += 8) {
      _mm_storeu_si128(reinterpret_cast<__m128i*>(out + 2 * i),
                       _mm256_cvtps_ph(_mm256_loadu_ps(in + i), _MM_FROUND_TO_NEAREST_INT));
    }
    for (; i < dim; ++i) {
      const std::uint16_t half = _cvtss_sh(in[i], _MM_FROUND_TO_NEAREST_INT);
      std::memcpy(out + 2 * i, &half, sizeof half);
    }
  }

  static void decode_fp16(const std::byte* in, float* out, std::size_t dim) {
    std::size_t i = 0;
    for (; i + 8 <= dim; i += 8)
      _mm256_storeu_ps(out + i, _mm256_cvtph_ps(load_16_bytes(in + 2 * i)));
    for (; i < dim; ++i) {
      std::uint16_t half = 0;
      std::memcpy(&half, in + 2 * i, sizeof half);
      out[i] = _cvtsh_ss(half);
    }
  }

  static std::int64_t dot_int8(const std::int16_t* query, const std::int8_t* row, std::size_t n) {
    __m256i sums = _mm256_setzero_si256();
    for (std::size_t i = 0; i < n; i += 32) {
      const auto multiply_pairs = [&](std::size_t offset) {
        return _mm256_madd_epi16(load_32_bytes(query + offset),
                                 _mm256_cvtepi8_epi16(load_16_bytes(row + offset)));
      };
      sums = _mm256_add_epi32(sums, _mm256_add_epi32(multiply_pairs(i), multiply_pairs(i + 16)));
    }
    const __m256i sums_64 =
        _mm256_add_epi64(_mm256_cvtepi32_epi64(_mm256_castsi256_si128(sums)),
                         _mm256_cvtepi32_epi64(_mm256_extracti128_si256(sums, 1)));
    const __m128i pair =
        _mm_add_epi64(_mm256_castsi256_si128(sums_64), _mm256_extracti128_si256(sums_64, 1));
    return _mm_cvtsi128_si64(pair) + _mm_extract_epi64(pair, 1);
  }

  static void dot_eight_queries(const std::int8_t* const* levels, const std::int8_t* row,
                                std::size_t n, float* out) {
    const __m256i sign_bits = _mm256_set1_epi8(-128);
    const __m256i ones = _mm256_set1_epi16(1);
    __m256i sums[8]{};
    for (std::size_t i = 0; i < n; i += 64) {
      const __m256i low = _mm256_xor_si256(load_32_bytes(row + i), sign_bits);
      const __m256i high = _mm256_xor_si256(load_32_bytes(row + i + 32), sign_bits);
#pragma GCC unroll 8
      for (std::size_t j = 0; j < 8; ++j) {
        const __m256i four_products =
            _mm256_add_epi16(_mm256_maddubs_epi16(low, load_32_bytes(levels[j] + i)),
                             _mm256_maddubs_epi16(high, load_32_bytes(levels[j] + i + 32)));
        sums[j] = _mm256_add_epi32(sums[j], _mm256_madd_epi16(four_products, ones));
      }
    }
    store_horizontal_sums(sums, out);
    store_horizontal_sums(sums + 4, out + 4);
  }
};

}  // namespace

}  // namespace bitsieve
