#pragma once

#include <cstddef>

#include "engine/simd/avx2.hpp"

namespace bitsieve {
namespace {

/// Scores 32 codes at once with 4-bit lookup tables, as in FastScan (André et al., 2015). That
/// needs the same byte of all 32 codes in one register. They are transposed as they are loaded, so
/// each code stays contiguous in memory, and any 32 codes can form a batch. The estimates equal
/// those of `GraphSearchKernels::estimate_individually` exactly.
struct Avx2TableLookup {
  /// Above this many groups, a sum could exceed 16 bits.
  static constexpr std::size_t max_group_count = 16;
  /// Fewer codes are scored faster individually than as a padded batch.
  static constexpr std::size_t min_batch_size = 16;

  static constexpr std::size_t runs_per_batch = codes_per_batch / codes_per_run;

  /// A batch of codes at any addresses, and the next batch.
  struct ScatteredCodes {
    const std::byte* const* codes;
    const std::byte* const* upcoming_codes;

    const std::byte* operator[](std::size_t i) const { return codes[i]; }
    /// Prefetches the share of the next batch that belongs to `step`, of eight for each group.
    [[gnu::always_inline]] void prefetch(std::size_t group, std::size_t step,
                                         std::size_t group_count) const {
      const std::size_t codes_per_group = (codes_per_batch + group_count - 1) / group_count;
      for (std::size_t i = step; i < codes_per_group; i += 8) {
        const std::byte* code = upcoming_codes[(group * codes_per_group + i) % codes_per_batch];
        for (std::size_t offset = 0; offset < 16 * group_count; offset += cache_line_bytes)
          __builtin_prefetch(code + offset);
        __builtin_prefetch(code + 16 * group_count + sizeof(CodeFactors) - 1);
      }
    }
  };

  /// A batch of four runs, whose constant stride saves loading an address for each code.
  template <std::size_t Groups>
  struct CodeRuns {
    static constexpr std::size_t code_bytes = 16 * Groups + sizeof(CodeFactors);

    const std::byte* runs[runs_per_batch];
    const std::byte* const* upcoming_runs;

    const std::byte* operator[](std::size_t i) const {
      return runs[i / codes_per_run] + i % codes_per_run * code_bytes;
    }
    /// A run has two cache lines for each group, and one more.
    [[gnu::always_inline]] void prefetch(std::size_t group, std::size_t step, std::size_t) const {
      if (step % 2 != 0) return;
      for (std::size_t line = 0; line < 3; ++line)
        __builtin_prefetch(upcoming_runs[step / 2] + (2 * group + line) * cache_line_bytes);
    }
  };

  /// Writes two tables for each byte of a code: that of its low four bits, then that of its high
  /// four bits. A table's entries are at most `4 * max_code_level`, so two fit in a byte.
  static void fill_tables(const std::int8_t* levels, std::size_t padded_dim, LookupTables& tables) {
    const __m256i nibbles = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15));
    auto* out = reinterpret_cast<__m256i*>(tables.entries);
    for (const std::int8_t* group = levels; group < levels + padded_dim; group += group_dims) {
      __m256i bit_levels[4];
      __m256i bit_masks[4];
      __m256i offsets = _mm256_setzero_si256();
      for (std::size_t bit = 0; bit < 4; ++bit) {
        bit_levels[bit] = load_lanes(group + 16 * bit, group + 16 * (bit + 4));
        const __m256i bit_value = _mm256_set1_epi8(static_cast<char>(1U << bit));
        bit_masks[bit] = _mm256_cmpeq_epi8(_mm256_and_si256(nibbles, bit_value), bit_value);
        offsets =
            _mm256_sub_epi8(offsets, _mm256_min_epi8(bit_levels[bit], _mm256_setzero_si256()));
      }
      for (char byte = 0; byte < 16; ++byte) {
        const __m256i index = _mm256_set1_epi8(byte);
        __m256i table = _mm256_shuffle_epi8(offsets, index);
        for (std::size_t bit = 0; bit < 4; ++bit) {
          table = _mm256_add_epi8(
              table, _mm256_and_si256(_mm256_shuffle_epi8(bit_levels[bit], index), bit_masks[bit]));
        }
        _mm256_storeu_si256(out++, table);
      }
    }
    std::int32_t offset = 0;
    for (std::size_t i = 0; i < padded_dim; ++i) offset += levels[i] < 0 ? levels[i] : 0;
    tables.offset = offset;
    tables.is_filled = true;
  }

  /// A blend can use any vector unit, whereas an insertion competes with the shuffles.
  static __m256i load_lanes(const void* low, const void* high) {
    return _mm256_blend_epi32(_mm256_castsi128_si256(Avx2::load_16_bytes(low)),
                              _mm256_broadcastsi128_si256(Avx2::load_16_bytes(high)), 0xf0);
  }

  /// Transposes 16 bytes at `offset` of the eight codes from `first` in the low lanes, and from
  /// `first + 16` in the high lanes. Each lane of `out[i]` has byte 2 i of its eight codes, then
  /// byte 2 i + 1.
  template <typename Codes>
  [[gnu::always_inline]] static void transpose_eight(const Codes& codes, std::size_t first,
                                                     std::size_t offset, __m256i* out) {
    __m256i pairs[8];
#pragma GCC unroll 4
    for (std::size_t i = 0; i < 4; ++i) {
      const __m256i even =
          load_lanes(codes[first + 2 * i] + offset, codes[first + 2 * i + 16] + offset);
      const __m256i odd =
          load_lanes(codes[first + 2 * i + 1] + offset, codes[first + 2 * i + 17] + offset);
      pairs[i] = _mm256_unpacklo_epi8(even, odd);
      pairs[i + 4] = _mm256_unpackhi_epi8(even, odd);
    }
#pragma GCC unroll 2
    for (std::size_t i = 0; i < 8; i += 4) {
      const __m256i first_low = _mm256_unpacklo_epi16(pairs[i], pairs[i + 1]);
      const __m256i second_low = _mm256_unpacklo_epi16(pairs[i + 2], pairs[i + 3]);
      const __m256i first_high = _mm256_unpackhi_epi16(pairs[i], pairs[i + 1]);
      const __m256i second_high = _mm256_unpackhi_epi16(pairs[i + 2], pairs[i + 3]);
      out[i] = _mm256_unpacklo_epi32(first_low, second_low);
      out[i + 1] = _mm256_unpackhi_epi32(first_low, second_low);
      out[i + 2] = _mm256_unpacklo_epi32(first_high, second_high);
      out[i + 3] = _mm256_unpackhi_epi32(first_high, second_high);
    }
  }

  /// The low and the high four bits of one byte of each code of a batch.
  struct Nibbles {
    __m256i low;
    __m256i high;
  };

  /// Calls `visit(step, even, odd)` for each two consecutive bytes of `group`.
  template <typename Codes, typename Visit>
  [[gnu::always_inline]] static void for_each_byte_pair(const Codes& codes, std::size_t group,
                                                        Visit visit) {
    const auto split = [](__m256i bytes) -> Nibbles {
      const __m256i mask = _mm256_set1_epi8(15);
      return {_mm256_and_si256(bytes, mask), _mm256_and_si256(_mm256_srli_epi16(bytes, 4), mask)};
    };
    // Stops the compiler from hoisting 32 addresses out of a loop, which would spill them all.
    asm("" ::: "memory");
    __m256i first[8];
    __m256i second[8];
    transpose_eight(codes, 0, 16 * group, first);
    transpose_eight(codes, 8, 16 * group, second);
#pragma GCC unroll 8
    for (std::size_t i = 0; i < 8; ++i) {
      visit(i, split(_mm256_unpacklo_epi64(first[i], second[i])),
            split(_mm256_unpackhi_epi64(first[i], second[i])));
    }
  }

  /// The 16-bit sums of the table entries that the codes of a batch select.
  struct Sums {
    /// The tables of the next byte.
    const std::uint8_t* entries;
    /// `words` adds each odd code's entry at weight 256, which `finish` subtracts.
    __m256i words = _mm256_setzero_si256();
    __m256i odd = _mm256_setzero_si256();

    [[gnu::always_inline]] void add(const Nibbles& nibbles) {
      const auto look_up = [this](std::size_t offset, __m256i indexes) {
        return _mm256_shuffle_epi8(
            _mm256_broadcastsi128_si256(Avx2::load_16_bytes(entries + offset)), indexes);
      };
      const __m256i bytes = _mm256_add_epi8(look_up(0, nibbles.low), look_up(16, nibbles.high));
      entries += 32;
      words = _mm256_add_epi16(words, bytes);
      odd = _mm256_add_epi16(odd, _mm256_maddubs_epi16(bytes, _mm256_set1_epi16(0x100)));
      // Stops the compiler from reordering the sums, which would spill every term.
      asm("" : "+x"(words), "+x"(odd));
    }

    /// Writes the sums of the first and of the second eight codes of each lane.
    void finish(__m256i* out) const {
      const __m256i even = _mm256_sub_epi16(words, _mm256_slli_epi16(odd, 8));
      out[0] = _mm256_unpacklo_epi16(even, odd);
      out[1] = _mm256_unpackhi_epi16(even, odd);
    }
  };

  /// Converts the sums of a batch to estimates. Returns false unless the coefficients of all its
  /// centroids are filled, and have the levels of `common`.
  template <typename Codes>
  [[gnu::always_inline]] static bool apply_factors(const Codes& codes, std::size_t sign_bytes,
                                                   const CentroidCoefficients* coefficients,
                                                   const CentroidCoefficients& common,
                                                   const __m256i* sums, float* __restrict out) {
    static_assert(offsetof(CentroidCoefficients, base) == 8 &&
                  offsetof(CentroidCoefficients, bias) == 12);
    const __m256i zero = _mm256_setzero_si256();
    const __m256i sum_offset = _mm256_set1_epi32(common.tables->offset);
    const __m256 step = _mm256_set1_ps(common.step);
    const __m256i common_levels = _mm256_set1_epi64x(reinterpret_cast<long long>(common.levels));
    __m256i level_differences = zero;
#pragma GCC unroll 4
    for (std::size_t first = 0; first < 16; first += 4) {
      // Each load ends with the pair of floats that is needed.
      __m256i factors[4];
      __m256i terms[4];
#pragma GCC unroll 4
      for (std::size_t i = 0; i < 4; ++i) {
        const std::byte* const low = codes[first + i] + sign_bytes;
        const std::byte* const high = codes[first + i + 16] + sign_bytes;
        factors[i] = load_lanes(low - 8, high - 8);
        terms[i] = load_lanes(coefficients + std::to_integer<std::size_t>(*low),
                              coefficients + std::to_integer<std::size_t>(*high));
      }
      for (std::size_t i = 0; i < 4; i += 2) {
        level_differences = _mm256_or_si256(
            level_differences,
            _mm256_xor_si256(_mm256_unpacklo_epi64(terms[i], terms[i + 1]), common_levels));
      }
      const auto transpose_pairs = [](const __m256i* pairs, __m256& first_values,
                                      __m256& second_values) {
        const __m256i low = _mm256_unpackhi_epi32(pairs[0], pairs[1]);
        const __m256i high = _mm256_unpackhi_epi32(pairs[2], pairs[3]);
        first_values = _mm256_castsi256_ps(_mm256_unpacklo_epi64(low, high));
        second_values = _mm256_castsi256_ps(_mm256_unpackhi_epi64(low, high));
      };
      __m256 scale;
      __m256 offset;
      __m256 base;
      __m256 bias;
      transpose_pairs(factors, scale, offset);
      transpose_pairs(terms, base, bias);
      scale = _mm256_and_ps(scale, _mm256_castsi256_ps(_mm256_set1_epi32(-int{max_centroids})));
      const __m256i wide_sums = first % 8 == 0 ? _mm256_unpacklo_epi16(sums[first / 8], zero)
                                               : _mm256_unpackhi_epi16(sums[first / 8], zero);
      const __m256 sum = _mm256_cvtepi32_ps(_mm256_add_epi32(wide_sums, sum_offset));
      _mm256_storeu2_m128(
          out + first + 16, out + first,
          _mm256_fnmadd_ps(scale, _mm256_fmadd_ps(step, sum, bias), _mm256_add_ps(base, offset)));
    }
    return _mm256_testz_si256(level_differences, level_differences) != 0;
  }

  /// Fills the coefficients of the centroids of a batch. Returns whether all have `levels`.
  template <typename Codes>
  [[gnu::noinline]] static bool fill_coefficients(const CodeQuery& query, Codes codes,
                                                  const std::int8_t* levels) {
    for (std::size_t i = 0; i < codes_per_batch; ++i) {
      const auto centroid = std::to_integer<std::uint32_t>(codes[i][query.padded_dim / 8]);
      if (query.coefficients[centroid].levels == nullptr)
        query.fill_coefficients(query.context, centroid);
      if (query.coefficients[centroid].levels != levels) return false;
    }
    return true;
  }

  /// Scores `codes_per_batch` codes, whose entries `add_entries(sums)` adds. Returns false, leaving
  /// `out` unspecified, unless all their centroids have the same lookup tables.
  template <typename Codes, typename AddEntries>
  [[gnu::always_inline]] static bool score_batch(const CodeQuery& query, const Codes& codes,
                                                 std::size_t sign_bytes, AddEntries add_entries,
                                                 float* out) {
    const auto first_centroid = std::to_integer<std::uint32_t>(codes[0][sign_bytes]);
    const CentroidCoefficients& common = query.coefficients[first_centroid];
    if (common.levels == nullptr) query.fill_coefficients(query.context, first_centroid);
    if (common.tables == nullptr) return false;
    if (!common.tables->is_filled) fill_tables(common.levels, query.padded_dim, *common.tables);
    Sums sums{common.tables->entries};
    add_entries(sums);
    __m256i code_sums[2];
    sums.finish(code_sums);
    for (;;) {
      asm("" ::: "memory");
      if (apply_factors(codes, sign_bytes, query.coefficients, common, code_sums, out)) return true;
      if (!fill_coefficients(query, codes, common.levels)) return false;
    }
  }

  /// `Groups` is as in `GraphSearchKernels::estimate_with_groups`.
  template <std::size_t Groups, typename Codes>
  [[gnu::always_inline]] static bool estimate_batch(const CodeQuery& query, Codes codes,
                                                    float* out) {
    const std::size_t group_count = Groups != 0 ? Groups : query.padded_dim / group_dims;
    const auto add_entries = [&] [[gnu::always_inline]] (Sums & sums) {
#pragma GCC unroll 1
      for (std::size_t group = 0; group < group_count; ++group) {
        for_each_byte_pair(
            codes, group,
            [&] [[gnu::always_inline]] (std::size_t step, const Nibbles& even, const Nibbles& odd) {
              codes.prefetch(group, step, group_count);
              sums.add(even);
              sums.add(odd);
            });
      }
    };
    return score_batch(query, codes, 16 * group_count, add_entries, out);
  }

  /// Transposes each batch once for all queries.
  template <std::size_t Groups>
  static bool estimate_shared_with_groups(const CodeQuery* queries, std::size_t query_count,
                                          const std::byte* const* runs, std::size_t run_count,
                                          float* const* outs) {
    for (std::size_t first = 0; first < run_count; first += runs_per_batch) {
      // An incomplete batch repeats its last run.
      const auto get_run = [=](std::size_t i) { return runs[i < run_count ? i : run_count - 1]; };
      const std::byte* const upcoming_runs[]{get_run(first + 4), get_run(first + 5),
                                             get_run(first + 6), get_run(first + 7)};
      const CodeRuns<Groups> codes{
          {get_run(first), get_run(first + 1), get_run(first + 2), get_run(first + 3)},
          upcoming_runs};
      Nibbles nibbles[16 * Groups];
#pragma GCC unroll 1
      for (std::size_t group = 0; group < Groups; ++group) {
        for_each_byte_pair(codes, group,
                           [&](std::size_t step, const Nibbles& even, const Nibbles& odd) {
                             codes.prefetch(group, step, Groups);
                             nibbles[16 * group + 2 * step] = even;
                             nibbles[16 * group + 2 * step + 1] = odd;
                           });
      }
      const auto add_entries = [&](Sums& sums) {
#pragma GCC unroll 8
        for (const Nibbles& byte : nibbles) sums.add(byte);
      };
      const bool is_complete = first + runs_per_batch <= run_count;
      for (std::size_t i = 0; i < query_count; ++i) {
        float distances[codes_per_batch];
        float* const out = outs[i] + first * codes_per_run;
        if (!score_batch(queries[i], codes, 16 * Groups, add_entries,
                         is_complete ? out : distances))
          return false;
        if (!is_complete)
          std::memcpy(out, distances, (run_count - first) * codes_per_run * sizeof(float));
      }
    }
    return true;
  }

  template <std::size_t Groups>
  static bool estimate_scattered(const CodeQuery& query, const std::byte* const* codes,
                                 const std::byte* const* upcoming_codes, float* out) {
    return estimate_batch<Groups>(query, ScatteredCodes{codes, upcoming_codes}, out);
  }

  template <std::size_t Groups>
  static std::size_t estimate_runs_with_groups(const CodeQuery& query, const std::byte* const* runs,
                                               std::size_t run_count, float* out) {
    // Two batches ahead covers the latency of main memory.
    constexpr std::size_t lookahead = 2 * runs_per_batch;
    std::size_t first = 0;
    for (; first + runs_per_batch <= run_count; first += runs_per_batch) {
      const std::size_t upcoming = first + lookahead + runs_per_batch <= run_count
                                       ? first + lookahead
                                       : run_count - runs_per_batch;
      const CodeRuns<Groups> codes{{runs[first], runs[first + 1], runs[first + 2], runs[first + 3]},
                                   runs + upcoming};
      if (!estimate_batch<Groups>(query, codes, out + first * codes_per_run)) break;
    }
    return first;
  }

  /// Returns `call.operator()<Groups>()`, or zero if runs of this size have no specialization.
  template <typename Call>
  static auto call_with_groups(std::size_t padded_dim, std::size_t code_bytes, Call call) {
    switch (code_bytes == padded_dim / 8 + sizeof(CodeFactors) ? padded_dim / group_dims : 0) {
      case 2:
        return call.template operator()<2>();
      case 3:
        return call.template operator()<3>();
      case 4:
        return call.template operator()<4>();
      case 6:
        return call.template operator()<6>();
      case 8:
        return call.template operator()<8>();
      case 12:
        return call.template operator()<12>();
      default:
        return decltype(call.template operator()<2>()) {};
    }
  }

  /// Scores the first runs, for as long as they form batches that tables suit, and returns their
  /// count.
  static std::size_t estimate_runs(const CodeQuery& query, const std::byte* const* runs,
                                   std::size_t run_count, std::size_t code_bytes, float* out) {
    return call_with_groups(query.padded_dim, code_bytes, [&]<std::size_t Groups> {
      return estimate_runs_with_groups<Groups>(query, runs, run_count, out);
    });
  }

  /// Returns false, leaving `outs` unspecified, if tables do not suit every batch.
  static bool estimate_shared_runs(const CodeQuery* queries, std::size_t query_count,
                                   const std::byte* const* runs, std::size_t run_count,
                                   std::size_t code_bytes, float* const* outs) {
    return call_with_groups(queries[0].padded_dim, code_bytes, [&]<std::size_t Groups> {
      return estimate_shared_with_groups<Groups>(queries, query_count, runs, run_count, outs);
    });
  }

  /// Implements `Kernels::estimate_codes`. `estimate_individually` scores the codes that tables do
  /// not suit.
  static void estimate_codes(const CodeQuery& query, const std::byte* const* codes,
                             std::size_t count, std::size_t prefetch_limit, float* out,
                             decltype(Kernels::estimate_codes) estimate_individually) {
    const std::size_t group_count = query.padded_dim / group_dims;
    const auto estimate = group_count == 3   ? estimate_scattered<3>
                          : group_count == 6 ? estimate_scattered<6>
                                             : estimate_scattered<0>;
    const std::size_t prefetch_end = prefetch_limit > count ? prefetch_limit : count;
    std::size_t first = 0;
    if (group_count <= max_group_count) {
      for (; first + codes_per_batch <= count; first += codes_per_batch) {
        const std::size_t next = first + 2 * codes_per_batch <= prefetch_end
                                     ? first + codes_per_batch
                                     : prefetch_end - codes_per_batch;
        if (!estimate(query, codes + first, codes + next, out + first)) break;
      }
      const std::size_t remaining_count = count - first;
      if (remaining_count >= min_batch_size && remaining_count < codes_per_batch) {
        const std::byte* padded_codes[codes_per_batch];
        float distances[codes_per_batch];
        for (std::size_t i = 0; i < codes_per_batch; ++i)
          padded_codes[i] = codes[first + (i < remaining_count ? i : 0)];
        const std::byte* const* upcoming_codes =
            count + codes_per_batch <= prefetch_limit ? codes + count : padded_codes;
        if (estimate(query, padded_codes, upcoming_codes, distances)) {
          std::memcpy(out + first, distances, remaining_count * sizeof(float));
          return;
        }
      }
    }
    if (first == count) return;
    estimate_individually(query, codes + first, count - first,
                          prefetch_limit > first ? prefetch_limit - first : 0, out + first);
  }
};

}  // namespace
}  // namespace bitsieve
