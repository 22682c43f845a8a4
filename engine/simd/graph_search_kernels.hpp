#pragma once

#include <cstring>

#include "engine/simd/kernels.hpp"

namespace bitsieve {

/// The inner loops of graph search, with internal linkage as in `SharedKernels`. A branch
/// misprediction costs as much as scoring two codes, so each loop has at most one data-dependent
/// branch.
///
/// A function of the same name in `Isa` overrides the generic implementation.
template <typename Isa>
struct GraphSearchKernels {
  /// Fuses explicitly, because a compiler may contract `a * b + c` in one unrolled iteration and
  /// not in another. `Beam` detects duplicate nodes by key, so a code's estimate must not depend on
  /// its position in a batch.
  static float multiply_add(float a, float b, float c) {
#if defined(__FMA__) || defined(__aarch64__)
    return __builtin_fmaf(a, b, c);
#else
    return a * b + c;
#endif
  }

  /// `Groups` is the number of groups in a code if that is a compile-time constant, and otherwise
  /// 0.
  template <std::size_t Groups>
  static void estimate_with_groups(const CodeQuery& query, const std::byte* const* codes,
                                   std::size_t count, std::size_t prefetch_limit,
                                   float* __restrict out) {
    const std::size_t group_count = Groups != 0 ? Groups : query.padded_dim / group_dims;
    const std::size_t code_bytes = 16 * group_count;
    const std::size_t distance = prefetch_distance;
    const CentroidCoefficients* const coefficients_by_centroid = query.coefficients;
    // Four codes share one horizontal reduction. An incomplete batch repeats its last code.
    for (std::size_t first = 0; first < count; first += 4) {
      if (first + distance < prefetch_limit) {
#pragma GCC unroll 4
        for (std::size_t i = first + distance; i < first + distance + 4; ++i) {
          const std::byte* upcoming_code = codes[i < prefetch_limit ? i : prefetch_limit - 1];
          for (std::size_t byte_offset = 0; byte_offset < code_bytes;
               byte_offset += cache_line_bytes)
            __builtin_prefetch(upcoming_code + byte_offset);
          __builtin_prefetch(upcoming_code + code_bytes + sizeof(CodeFactors) - 1);
        }
      }
      std::size_t index[4];
      CodeFactors factors[4];
#pragma GCC unroll 4
      for (std::size_t i = 0; i < 4; ++i) {
        index[i] = first + i < count ? first + i : count - 1;
        std::memcpy(&factors[i], codes[index[i]] + code_bytes, sizeof(CodeFactors));
        const std::uint32_t centroid = factors[i].scale_and_centroid % max_centroids;
        if (coefficients_by_centroid[centroid].levels == nullptr) [[unlikely]] {
          query.fill_coefficients(query.context, centroid);
        }
      }
      typename Isa::PartialSums partial_sums[4];
#pragma GCC unroll 4
      for (std::size_t i = 0; i < 4; ++i) {
        partial_sums[i] = Isa::sum_selected_levels(
            codes[index[i]],
            coefficients_by_centroid[factors[i].scale_and_centroid % max_centroids].levels,
            group_count);
      }
      float sums[4];
      Isa::reduce_four_sums(partial_sums, sums);
#pragma GCC unroll 4
      for (std::size_t i = 0; i < 4; ++i) {
        const std::uint32_t centroid = factors[i].scale_and_centroid % max_centroids;
        const CentroidCoefficients& coefficients = coefficients_by_centroid[centroid];
        const auto scale = __builtin_bit_cast(float, factors[i].scale_and_centroid - centroid);
        out[index[i]] =
            multiply_add(-scale, multiply_add(coefficients.step, sums[i], coefficients.bias),
                         coefficients.base + factors[i].offset);
      }
    }
  }

  static void estimate_individually(const CodeQuery& query, const std::byte* const* codes,
                                    std::size_t count, std::size_t prefetch_limit, float* out) {
    static constexpr decltype(&estimate_with_groups<0>) specializations[]{
        estimate_with_groups<0>, estimate_with_groups<0>, estimate_with_groups<2>,
        estimate_with_groups<3>, estimate_with_groups<4>, estimate_with_groups<5>,
        estimate_with_groups<6>, estimate_with_groups<7>, estimate_with_groups<8>};
    const std::size_t group_count = query.padded_dim / group_dims;
    specializations[group_count <= 8 ? group_count : 0](query, codes, count, prefetch_limit, out);
  }

  static void estimate_codes(const CodeQuery& query, const std::byte* const* codes,
                             std::size_t count, std::size_t prefetch_limit, float* out) {
    if constexpr (requires { typename Isa::TableLookup; }) {
      Isa::TableLookup::estimate_codes(query, codes, count, prefetch_limit, out,
                                       estimate_individually);
    } else {
      estimate_individually(query, codes, count, prefetch_limit, out);
    }
  }

  static void estimate_runs(const CodeQuery& query, const std::byte* const* runs,
                            std::size_t run_count, std::size_t code_bytes, float* out) {
    constexpr std::size_t runs_per_step = 32;
    constexpr std::size_t prefetched_run_count = 8;
    std::size_t first = 0;
    while (first < run_count) {
      if constexpr (requires { typename Isa::TableLookup; }) {
        first += Isa::TableLookup::estimate_runs(query, runs + first, run_count - first, code_bytes,
                                                 out + first * codes_per_run);
      }
      const auto limit_runs = [&](std::size_t count) {
        return count < run_count - first ? count : run_count - first;
      };
      const std::byte* codes[(runs_per_step + prefetched_run_count) * codes_per_run];
      const std::size_t located_count = limit_runs(runs_per_step + prefetched_run_count);
      for (std::size_t run = 0; run < located_count; ++run) {
        for (std::size_t i = 0; i < codes_per_run; ++i)
          codes[run * codes_per_run + i] = runs[first + run] + i * code_bytes;
      }
      estimate_codes(query, codes, limit_runs(runs_per_step) * codes_per_run,
                     located_count * codes_per_run, out + first * codes_per_run);
      first += limit_runs(runs_per_step);
    }
  }

  static void estimate_shared_runs(const CodeQuery* queries, std::size_t query_count,
                                   const std::byte* const* runs, std::size_t run_count,
                                   std::size_t code_bytes, float* const* outs) {
    if constexpr (requires { typename Isa::TableLookup; }) {
      if (query_count > 1 && Isa::TableLookup::estimate_shared_runs(queries, query_count, runs,
                                                                    run_count, code_bytes, outs))
        return;
    }
    // The first query loads the codes into the cache for the others.
    for (std::size_t i = 0; i < query_count; ++i)
      estimate_runs(queries[i], runs, run_count, code_bytes, outs[i]);
  }

  static std::uint64_t compare_below(const float* values, float limit) {
    if constexpr (requires { Isa::compare_below; }) {
      return Isa::compare_below(values, limit);
    } else {
      std::uint64_t bits = 0;
      for (std::size_t i = 0; i < values_per_mask; ++i)
        bits |= std::uint64_t{values[i] < limit} << i;
      return bits;
    }
  }

  /// Bisects between the minimum and the maximum, because counting vectorizes and has no branch.
  /// Many values are first reduced to the minima of strided groups, which few of the smallest
  /// share.
  static float find_rank_limit(const float* values, std::size_t count, std::size_t rank) {
    constexpr int max_step_count = 24;
    constexpr std::size_t max_group_count = 2048;
    float limit = __builtin_inff();
    if (rank >= count) return limit;
    alignas(cache_line_bytes) float minima[max_group_count];
    const std::size_t group_count = (4 * rank + 63) / 64 * 64;
    if (group_count <= max_group_count && 2 * group_count <= count) {
      std::memcpy(minima, values + count - group_count, group_count * sizeof(float));
      // Omitting the last incomplete stride can only raise the limit.
      for (std::size_t first = 0; first + 2 * group_count <= count; first += group_count) {
        for (std::size_t i = 0; i < group_count; ++i)
          minima[i] = values[first + i] < minima[i] ? values[first + i] : minima[i];
      }
      values = minima;
      count = group_count;
    }
    float low = __FLT_MAX__;
    float high = -__FLT_MAX__;
#pragma omp simd reduction(min : low) reduction(max : high)
    for (std::size_t i = 0; i < count; ++i) {
      low = values[i] < low ? values[i] : low;
      high = values[i] > high ? values[i] : high;
    }
    for (int step = 0; step < max_step_count; ++step) {
      const float middle = low / 2 + high / 2;
      std::uint32_t below_count = 0;
      for (std::size_t i = 0; i < count; ++i) below_count += values[i] < middle ? 1 : 0;
      if (below_count < rank) {
        low = middle;
        continue;
      }
      limit = high = middle;
      if (below_count <= rank + rank / 8) break;
    }
    return limit;
  }

  static std::uint32_t unpack_links(const std::uint32_t* packed, std::size_t word_count,
                                    std::size_t link_bits, std::size_t count, void* out) {
    if constexpr (requires { Isa::unpack_links; }) {
      return Isa::unpack_links(packed, word_count, link_bits, count,
                               static_cast<std::uint32_t*>(out));
    } else {
      const auto load_word = [=](std::size_t i) -> std::uint64_t {
        return __atomic_load_n(packed + (i < word_count ? i : word_count - 1), __ATOMIC_ACQUIRE);
      };
      std::uint32_t max_node_id = 0;
      for (std::size_t i = 0, bit = 0; i < count; ++i, bit += link_bits) {
        const std::uint64_t pair = load_word(bit / 32) | load_word(bit / 32 + 1) << 32;
        const auto link =
            static_cast<std::uint32_t>(pair >> bit % 32 & ((std::uint64_t{1} << link_bits) - 1));
        static_cast<std::uint32_t*>(out)[i] = link;
        max_node_id = link > max_node_id ? link : max_node_id;
      }
      return max_node_id;
    }
  }

  /// A rank sort: each key's index is the number of smaller keys, which is counted without
  /// branches.
  static void sort_keys(const BeamKey* in, std::size_t count, BeamKey* __restrict out) {
    for (std::size_t first = 0; first < count; first += simd_padding_items) {
      std::memset(out + first, 0, simd_padding_items * sizeof(BeamKey));
    }
    for (std::size_t first = 0; first < count; first += simd_padding_items) {
      std::size_t ranks[simd_padding_items]{};
      for (std::size_t other = 0; other < count; ++other) {
#pragma omp simd
        for (std::size_t i = 0; i < simd_padding_items; ++i) ranks[i] += in[other] < in[first + i];
      }
#pragma GCC unroll 16
      for (std::size_t i = 0; i < simd_padding_items; ++i) {
        out[first + i < count ? ranks[i] : count] = in[first + i];
      }
    }
  }

  static void merge_keys(BeamKey* keys, std::size_t size, const BeamKey* new_keys,
                         const std::size_t* positions, std::size_t count) {
    if constexpr (requires { Isa::merge_keys; }) {
      if (size + count <= Isa::max_merged_keys) {
        return Isa::merge_keys(keys, size, new_keys, positions, count);
      }
    }
    for (std::size_t end = size + count; count > 0; end = positions[--count]) {
      BeamKey* const tail_begin = keys + positions[count - 1] + 1;
      std::memmove(tail_begin, tail_begin - count, (keys + end - tail_begin) * sizeof(BeamKey));
      tail_begin[-1] = new_keys[count - 1];
    }
  }

  static std::uint64_t gather_low_bits(const BeamKey* keys) {
    if constexpr (requires { Isa::gather_low_bits; }) {
      return Isa::gather_low_bits(keys);
    } else {
      std::uint64_t bits = 0;
      for (std::size_t i = 0; i < keys_per_batch; ++i) bits |= (keys[i] & 1) << i;
      return bits;
    }
  }
};

}  // namespace bitsieve
