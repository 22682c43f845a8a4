// GCC warns about the deliberately undefined vectors in its own intrinsics headers.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#include "engine/simd/avx2.hpp"

namespace bitsieve {
namespace {

struct Avx512 : Avx2 {
  using Arch = xsimd::avx512bw;

  /// A sum in 32-bit lanes, before horizontal reduction.
  using PartialSums = __m512i;

  /// Broadcasts a group's 16 bytes to each quarter of a register and masks a different bit in each,
  /// which selects 64 consecutive dimensions. Bit j multiplies its level by 2^j, so the sums are
  /// shifted right at the end. This is faster than mask registers, and than VPOPCNTDQ on six bit
  /// planes.
  static PartialSums sum_selected_levels(const std::byte* code, const std::int8_t* levels,
                                         std::size_t group_count) {
    constexpr long long ones = 0x0101010101010101;
    const __m512i low_bits =
        _mm512_setr_epi64(ones, ones, 2 * ones, 2 * ones, 4 * ones, 4 * ones, 8 * ones, 8 * ones);
    const __m512i high_bits = _mm512_slli_epi64(low_bits, 4);
    __m512i low = _mm512_setzero_si512();
    __m512i high = low;
#pragma GCC unroll 8
    for (std::size_t group = 0; group < group_count; ++group, levels += group_dims) {
      const __m512i bytes = _mm512_broadcast_i32x4(load_16_bytes(code + 16 * group));
      low = _mm512_dpbusd_epi32(low, _mm512_and_si512(bytes, low_bits), _mm512_loadu_si512(levels));
      high = _mm512_dpbusd_epi32(high, _mm512_and_si512(bytes, high_bits),
                                 _mm512_loadu_si512(levels + 64));
    }
    return _mm512_srav_epi32(_mm512_add_epi32(low, _mm512_srai_epi32(high, 4)),
                             _mm512_setr_epi32(0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3));
  }

  static void reduce_four_sums(const PartialSums* partial_sums, float* out) {
    const auto add_pairs = [](__m512i a, __m512i b) {
      return _mm512_add_epi32(_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
    };
    const __m512i first = add_pairs(partial_sums[0], partial_sums[1]);
    const __m512i second = add_pairs(partial_sums[2], partial_sums[3]);
    const __m512i quarters = _mm512_add_epi32(_mm512_unpacklo_epi64(first, second),
                                              _mm512_unpackhi_epi64(first, second));
    const __m256i halves =
        _mm256_add_epi32(_mm512_castsi512_si256(quarters), _mm512_extracti64x4_epi64(quarters, 1));
    _mm_storeu_ps(out, _mm_cvtepi32_ps(_mm_add_epi32(_mm256_castsi256_si128(halves),
                                                     _mm256_extracti128_si256(halves, 1))));
  }

  static std::uint32_t unpack_links(const std::uint32_t* packed, std::size_t word_count,
                                    std::size_t link_bits, std::size_t count, std::uint32_t* out) {
    const auto broadcast = [](std::size_t value) {
      return _mm512_set1_epi32(static_cast<int>(value));
    };
    const __m512i lane = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    const __m512i bit_offsets = _mm512_mullo_epi32(lane, broadcast(link_bits));
    __m512i max_node_id = _mm512_setzero_si512();
    // Most lists have at most 48 links. Always running three iterations costs less than a
    // mispredicted loop exit.
    const std::size_t padded_count = count <= 48 ? 48 : 64;
    for (std::size_t i = 0; i < padded_count; i += 16) {
      const std::ptrdiff_t first = get_load_offset<16>(i * link_bits / 32, word_count);
      const __m512i loaded_words = _mm512_maskz_loadu_epi32(
          _mm512_cmpge_epi32_mask(lane, broadcast(-first)), packed + first);
      const __m512i bits = _mm512_add_epi32(bit_offsets, broadcast(i * link_bits - 32 * first));
      const __m512i word = _mm512_srli_epi32(bits, 5);
      const __m512i shift = _mm512_and_si512(bits, broadcast(31));
      const __m512i low = _mm512_srlv_epi32(_mm512_permutexvar_epi32(word, loaded_words), shift);
      const __m512i high = _mm512_sllv_epi32(
          _mm512_permutexvar_epi32(_mm512_add_epi32(word, broadcast(1)), loaded_words),
          _mm512_sub_epi32(broadcast(32), shift));
      const __m512i links = _mm512_maskz_and_epi32(
          _mm512_cmplt_epi32_mask(lane, broadcast(count - i)), _mm512_or_si512(low, high),
          broadcast((std::size_t{1} << link_bits) - 1));
      _mm512_storeu_si512(out + i, links);
      max_node_id = _mm512_max_epu32(max_node_id, links);
    }
    return _mm512_reduce_max_epu32(max_node_id);
  }

  /// The maximum `size + count` of `merge_keys`, which bounds its array of masks.
  static constexpr std::size_t max_merged_keys = 1024;

  /// Merges backward, one register at a time: new keys are expanded into their lanes, and old keys
  /// into the remaining lanes.
  static void merge_keys(BeamKey* keys, std::size_t size, const BeamKey* new_keys,
                         const std::size_t* positions, std::size_t count) {
    std::uint8_t new_key_masks[max_merged_keys / 8]{};
    for (std::size_t i = 0; i < count; ++i)
      new_key_masks[positions[i] / 8] |= 1U << positions[i] % 8;
    for (std::size_t register_index = (size + count + 7) / 8; count > 0;) {
      const __mmask8 new_key_mask = new_key_masks[--register_index];
      count -= __builtin_popcount(new_key_mask);
      const __m512i old_keys = _mm512_maskz_expand_epi64(
          _knot_mask8(new_key_mask), _mm512_loadu_si512(keys + 8 * register_index - count));
      _mm512_storeu_si512(
          keys + 8 * register_index,
          _mm512_mask_expand_epi64(old_keys, new_key_mask, _mm512_loadu_si512(new_keys + count)));
    }
  }

  static std::uint64_t gather_low_bits(const BeamKey* keys) {
    std::uint64_t bits = 0;
    for (std::size_t i = 0; i < keys_per_batch; i += 8) {
      const __mmask8 bit_mask =
          _mm512_test_epi64_mask(_mm512_loadu_si512(keys + i), _mm512_set1_epi64(1));
      bits |= std::uint64_t{bit_mask} << i;
    }
    return bits;
  }

  static void expand_signs(const std::byte* code, float scale, const float* center, float* out,
                           std::size_t n) {
    for (std::size_t group = 0; group < n; group += group_dims, code += 16) {
      for (unsigned j = 0; j < 8; ++j) {
        const __mmask16 bit_mask =
            _mm_test_epi8_mask(load_16_bytes(code), _mm_set1_epi8(static_cast<char>(1U << j)));
        const __m512 step =
            _mm512_mask_blend_ps(bit_mask, _mm512_set1_ps(-scale), _mm512_set1_ps(scale));
        const std::size_t offset = group + 16 * j;
        _mm512_storeu_ps(out + offset, _mm512_add_ps(_mm512_loadu_ps(center + offset), step));
      }
    }
  }

  static std::int64_t dot_int8(const std::int16_t* query, const std::int8_t* row, std::size_t n) {
    __m512i sums[4]{};
    for (std::size_t i = 0; i < n; i += group_dims) {
      for (std::size_t j = 0; j < 4; ++j) {
        sums[j] = _mm512_dpwssd_epi32(sums[j], _mm512_loadu_si512(query + i + 32 * j),
                                      _mm512_cvtepi8_epi16(load_32_bytes(row + i + 32 * j)));
      }
    }
    const __m512i combined_sums =
        _mm512_add_epi32(_mm512_add_epi32(sums[0], sums[1]), _mm512_add_epi32(sums[2], sums[3]));
    return _mm512_reduce_add_epi64(
        _mm512_add_epi64(_mm512_cvtepi32_epi64(_mm512_castsi512_si256(combined_sums)),
                         _mm512_cvtepi32_epi64(_mm512_extracti64x4_epi64(combined_sums, 1))));
  }

  static void dot_eight_queries(const std::int8_t* const* levels, const std::int8_t* row,
                                std::size_t n, float* out) {
    __m512i sums[8]{};
    for (std::size_t i = 0; i < n; i += 64) {
      const __m512i unsigned_row =
          _mm512_xor_si512(_mm512_loadu_si512(row + i), _mm512_set1_epi8(-128));
#pragma GCC unroll 8
      for (std::size_t j = 0; j < 8; ++j) {
        sums[j] = _mm512_dpbusd_epi32(sums[j], unsigned_row, _mm512_loadu_si512(levels[j] + i));
      }
    }
    reduce_four_sums(sums, out);
    reduce_four_sums(sums + 4, out + 4);
  }
};

}  // namespace

extern const Kernels avx512_kernels = SharedKernels<Avx512>::make_table("avx512");

}  // namespace bitsieve
