#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstring>
#include <utility>
#include <xsimd/xsimd.hpp>

#include "engine/simd/graph_search_kernels.hpp"

namespace bitsieve {

/// The kernels whose source is the same for every instruction set. `Isa` provides the xsimd
/// architecture and the bit and int8 loops. It must be declared in an unnamed namespace: the
/// instantiation then has internal linkage, so the linker cannot select AVX2 code for a CPU without
/// AVX2.
template <typename Isa>
struct SharedKernels {
  using Floats = xsimd::batch<float, typename Isa::Arch>;
  static constexpr std::size_t lane_count = Floats::size;
  /// The number of independent accumulators in the double-precision kernels.
  static constexpr std::size_t exact_lanes = 2 * lane_count;

  static Floats load(const float* address) { return Floats::load_unaligned(address); }

  template <typename Fold>
  static float reduce(Floats values, Fold fold) {
    float lane[lane_count];
    values.store_unaligned(lane);
    for (std::size_t half = lane_count / 2; half > 0; half /= 2) {
      for (std::size_t i = 0; i < half; ++i) lane[i] = fold(lane[i], lane[i + half]);
    }
    return lane[0];
  }

  static float sum_lanes(Floats values) {
    return reduce(values, [](float a, float b) { return a + b; });
  }

  /// Returns the reduction of `sum = step(i, sum)`. Eight independent accumulators hide its
  /// latency.
  template <typename Step>
  static float accumulate(std::size_t n, Step step) {
    Floats sums[8];
    for (Floats& sum : sums) sum = Floats(0.0F);
    for (std::size_t i = 0; i < n; i += 8 * lane_count) {
      for (std::size_t j = 0; j < 8; ++j) sums[j] = step(i + j * lane_count, sums[j]);
    }
    return sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]) +
                     ((sums[4] + sums[5]) + (sums[6] + sums[7])));
  }

  static float dot(const float* a, const float* b, std::size_t n) {
    return accumulate(
        n, [=](std::size_t i, Floats sum) { return fma(load(a + i), load(b + i), sum); });
  }

  static float compute_squared_distance(const float* a, const float* b, std::size_t n) {
    return accumulate(n, [=](std::size_t i, Floats sum) {
      const Floats difference = load(a + i) - load(b + i);
      return fma(difference, difference, sum);
    });
  }

  static float subtract(const float* a, const float* b, float* out, std::size_t n) {
    Floats max_magnitudes(0.0F);
    for (std::size_t i = 0; i < n; i += 2 * lane_count) {
      const Floats first = load(a + i) - load(b + i);
      const Floats second = load(a + i + lane_count) - load(b + i + lane_count);
      first.store_unaligned(out + i);
      second.store_unaligned(out + i + lane_count);
      max_magnitudes = max(max_magnitudes, max(abs(first), abs(second)));
    }
    return reduce(max_magnitudes, [](float x, float y) { return x > y ? x : y; });
  }

  static SignSums compute_sign_sums(const float* residual, const float* shift, std::size_t n) {
    const auto absolute = [=](std::size_t i, Floats sum) { return sum + abs(load(residual + i)); };
    const auto signed_shift = [=](std::size_t i, Floats sum) {
      return sum + select(load(residual + i) > Floats(0.0F), load(shift + i), -load(shift + i));
    };
    return {accumulate(n, absolute), dot(residual, residual, n), accumulate(n, signed_shift)};
  }

  static void apply_butterfly(float* low, float* high, std::size_t count, float factor) {
    for (std::size_t i = 0; i < count; i += lane_count) {
      const Floats a = load(low + i);
      const Floats b = load(high + i);
      ((a + b) * factor).store_unaligned(low + i);
      ((a - b) * factor).store_unaligned(high + i);
    }
  }

  /// Applies the Walsh-Hadamard butterfly stages within one register, from a lane distance of
  /// `Half` upward.
  template <std::size_t Half, std::size_t... Lane>
  static Floats transform_lanes(Floats values, std::index_sequence<Lane...> lane_indices) {
    if constexpr (Half == lane_count) {
      return values;
    } else {
      const typename Floats::register_type native_values = values;
      const Floats partners(
          __builtin_shufflevector(native_values, native_values, (Lane ^ Half)...));
      static constexpr float signs[]{((Lane & Half) != 0 ? -1.0F : 1.0F)...};
      return transform_lanes<2 * Half>(fma(values, load(signs), partners), lane_indices);
    }
  }

  /// Applies the butterfly stages across `Count` registers that are `stride` values apart. Each
  /// register first passes through `preprocess`.
  template <std::size_t Count, typename Preprocess>
  static void transform_registers(float* values, std::size_t n, std::size_t stride,
                                  Preprocess preprocess) {
    for (float* block = values; block < values + n; block += Count * stride) {
      for (float* start = block; start < block + stride; start += lane_count) {
        Floats registers[Count];
#pragma GCC unroll 8
        for (std::size_t i = 0; i < Count; ++i) registers[i] = preprocess(load(start + i * stride));
#pragma GCC unroll 3
        for (std::size_t half = 1; half < Count; half *= 2) {
#pragma GCC unroll 8
          for (std::size_t i = 0; i < Count; ++i) {
            if ((i & half) != 0) continue;
            const Floats difference = registers[i] - registers[i + half];
            registers[i] += registers[i + half];
            registers[i + half] = difference;
          }
        }
#pragma GCC unroll 8
        for (std::size_t i = 0; i < Count; ++i) registers[i].store_unaligned(start + i * stride);
      }
    }
  }

  /// Applies the orthonormal fast Walsh-Hadamard transform in place. `n` is a power of two.
  static void apply_hadamard(float* values, std::size_t n) {
    const float normalization = 1.0F / __builtin_sqrtf(static_cast<float>(n));
    transform_registers<8>(values, n, lane_count, [normalization](Floats loaded) {
      return transform_lanes<1>(loaded * normalization, std::make_index_sequence<lane_count>());
    });
    const auto identity = [](Floats loaded) { return loaded; };
    std::size_t stride = 8 * lane_count;
    for (; 4 * stride <= n; stride *= 4) transform_registers<4>(values, n, stride, identity);
    if (stride < n) transform_registers<2>(values, n, stride, identity);
  }

  static void flip_signs(float* values, const float* signs, std::size_t n) {
    for (std::size_t i = 0; i < n; i += lane_count) {
      (load(values + i) * load(signs + i)).store_unaligned(values + i);
    }
  }

  /// Each round flips signs, transforms a power-of-two window (alternately the prefix and the
  /// suffix of `values`), and mixes the two halves. Each step is its own inverse, so the inverse
  /// runs them in reverse order.
  template <bool IsForward>
  static void rotate(float* values, const float* signs, std::size_t n) {
    const std::size_t window = std::size_t{1} << (63 - __builtin_clzll(n));
    // The prefix and suffix windows may overlap very little, so a butterfly mixes the halves.
    const auto mix_halves = [=] {
      if (window != n) apply_butterfly(values, values + n / 2, n / 2, __builtin_sqrtf(0.5F));
    };
    for (std::size_t step = 0; step < rotation_rounds; ++step) {
      const std::size_t round = IsForward ? step : rotation_rounds - 1 - step;
      IsForward ? flip_signs(values, signs + round * n, n) : mix_halves();
      apply_hadamard(round % 2 == 0 ? values : values + n - window, window);
      IsForward ? mix_halves() : flip_signs(values, signs + round * n, n);
    }
  }

  /// Compares bit patterns, which are ordered like the magnitudes, because an integer maximum
  /// vectorizes.
  static float find_max_magnitude(const float* in, std::size_t dim) {
    std::int32_t max_bits = 0;
    for (std::size_t i = 0; i < dim; ++i) {
      const std::int32_t bits = __builtin_bit_cast(std::int32_t, in[i]) & 0x7fffffff;
      max_bits = bits > max_bits ? bits : max_bits;
    }
    return __builtin_bit_cast(float, max_bits);
  }

  static void add_multiple(const float* in, float factor, float* __restrict out, std::size_t dim) {
    for (std::size_t i = 0; i < dim; ++i) out[i] += factor * in[i];
  }

  // Loops that convert between element widths are scalar code: compilers vectorize them, whereas
  // xsimd 8 converts one lane at a time.

  static void multiply(const float* in, double factor, float* out, std::size_t dim) {
    for (std::size_t i = 0; i < dim; ++i) out[i] = static_cast<float>(in[i] * factor);
  }

  /// Calls `step(i, lane)` on `exact_lanes` independent lanes, to hide the latency of addition. The
  /// caller handles the last `dim % exact_lanes` elements.
  template <typename Step>
  static void for_each_exact_lane(std::size_t dim, Step step) {
    std::size_t first = 0;
    for (; first + exact_lanes <= dim; first += exact_lanes) {
      for (std::size_t lane = 0; lane < exact_lanes; ++lane) step(first + lane, lane);
    }
  }

  static double sum_exact_lanes(const double* sums) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (std::size_t lane = 0; lane < exact_lanes; ++lane) sum += sums[lane];
    return sum;
  }

  static ExactSums compute_exact_sums(const float* query, const float* row, std::size_t dim) {
    double products[exact_lanes]{};
    double squares[exact_lanes]{};
    for_each_exact_lane(dim, [&](std::size_t i, std::size_t lane) {
      products[lane] += double{query[i]} * row[i];
      squares[lane] += double{row[i]} * row[i];
    });
    double product = sum_exact_lanes(products);
    double squared = sum_exact_lanes(squares);
#pragma omp simd reduction(+ : product, squared)
    for (std::size_t i = dim - dim % exact_lanes; i < dim; ++i) {
      product += double{query[i]} * row[i];
      squared += double{row[i]} * row[i];
    }
    return {product, squared};
  }

  static double compute_exact_squared_distance(const float* a, const float* b, std::size_t dim) {
    const auto square = [=](std::size_t i) {
      return (double{a[i]} - b[i]) * (double{a[i]} - b[i]);
    };
    double sums[exact_lanes]{};
    for_each_exact_lane(dim, [&](std::size_t i, std::size_t lane) { sums[lane] += square(i); });
    double sum = sum_exact_lanes(sums);
#pragma omp simd reduction(+ : sum)
    for (std::size_t i = dim - dim % exact_lanes; i < dim; ++i) sum += square(i);
    return sum;
  }

  template <typename Integer>
  static std::int32_t round_to_integer(const float* in, float factor, Integer* __restrict out,
                                       std::size_t n) {
    constexpr float rounding_bias =
        0x1.8p23F;  // Adding this puts the rounded value in the low bits.
    std::int32_t sum = 0;
    for (std::size_t i = 0; i < n; ++i) {
      const auto level = __builtin_bit_cast(std::uint32_t, in[i] * factor + rounding_bias) -
                         __builtin_bit_cast(std::uint32_t, rounding_bias);
      out[i] = static_cast<Integer>(level);
      sum += static_cast<Integer>(level);
    }
    return sum;
  }

  static void round_to_int16(const float* in, float factor, std::int16_t* out, std::size_t n) {
    round_to_integer(in, factor, out, n);
  }

  static void expand_int8(const std::int8_t* in, float scale, const float* center,
                          float* __restrict out, std::size_t n) {
    for (std::size_t i = 0; i < n; ++i) out[i] = center[i] + scale * static_cast<float>(in[i]);
  }

  static void round_to_odd(const float* in, float factor, unsigned bits,
                           std::int8_t* __restrict out, std::size_t n) {
    const int max_level = (1 << bits) - 1;
    const auto zero_point = static_cast<float>(1 << (bits - 1));
    for (std::size_t i = 0; i < n; ++i) {
      const int level = 2 * static_cast<int>(in[i] * (factor / 2) + zero_point) - max_level;
      out[i] = static_cast<std::int8_t>(level > max_level    ? max_level
                                        : level < -max_level ? -max_level
                                                             : level);
    }
  }

  template <unsigned Bits>
  struct PackedLevels {
    static constexpr int max_level = (1 << Bits) - 1;
    static constexpr std::size_t group_bytes = group_dims * Bits / 8;

    static void pack(const std::int8_t* in, std::byte* __restrict out, std::size_t n) {
      for (std::size_t group = 0; group < n; group += group_dims, out += group_bytes) {
        for (std::size_t i = 0; i < group_bytes; ++i) {
          unsigned fields = 0;
          for (unsigned j = 0; j < 8 / Bits; ++j) {
            fields |= static_cast<unsigned>(in[group + group_bytes * j + i] + max_level) / 2
                      << (Bits * j);
          }
          out[i] = static_cast<std::byte>(fields);
        }
      }
    }

    static void unpack(const std::byte* in, std::int8_t* __restrict out, std::size_t n) {
      for (std::size_t group = 0; group < n; group += group_dims, in += group_bytes) {
#pragma GCC unroll 4
        for (unsigned j = 0; j < 8 / Bits; ++j) {
#pragma omp simd
          for (std::size_t i = 0; i < group_bytes; ++i) {
            const int field = static_cast<std::uint8_t>(in[i]) >> (Bits * j) & max_level;
            out[group + group_bytes * j + i] = static_cast<std::int8_t>(2 * field - max_level);
          }
        }
      }
    }
  };

  static void pack_levels(const std::int8_t* in, unsigned bits, std::byte* out, std::size_t n) {
    (bits == 4 ? PackedLevels<4>::pack : PackedLevels<2>::pack)(in, out, n);
  }

  static void unpack_levels(const std::byte* in, unsigned bits, std::int8_t* out, std::size_t n) {
    (bits == 4 ? PackedLevels<4>::unpack : PackedLevels<2>::unpack)(in, out, n);
  }

  static std::int64_t dot_packed(const std::int16_t* query, const std::byte* row, unsigned bits,
                                 std::size_t n) {
    constexpr std::size_t step = 8 * group_dims;
    alignas(cache_line_bytes) std::int8_t levels[step];
    std::int64_t sum = 0;
    for (std::size_t first = 0; first < n; first += step) {
      const std::size_t size = n - first < step ? n - first : step;
      unpack_levels(row + first * bits / 8, bits, levels, size);
      sum += Isa::dot_int8(query + first, levels, size);
    }
    return sum;
  }

  static void pack_signs(const float* in, std::byte* __restrict code, std::size_t n) {
    for (std::size_t group = 0; group < n; group += group_dims, code += 16) {
      for (std::size_t i = 0; i < 16; ++i) {
        unsigned bits = 0;
        for (unsigned j = 0; j < 8; ++j) bits |= (in[group + 16 * j + i] > 0 ? 1U : 0U) << j;
        code[i] = static_cast<std::byte>(bits);
      }
    }
  }

  static std::size_t update_gradient(std::int16_t* __restrict gradient, const std::int8_t* column,
                                     int factor, const std::int16_t* signs,
                                     const std::int16_t* thresholds, std::size_t n) {
    const auto compute_gain = [=](std::size_t i) {
      return static_cast<std::int16_t>(signs[i] * gradient[i] - thresholds[i]);
    };
    std::int16_t max_gain = 0;
    for (std::size_t i = 0; i < n; ++i) {
      gradient[i] =
          static_cast<std::int16_t>(gradient[i] - static_cast<std::int16_t>(factor) * column[i]);
      max_gain = compute_gain(i) > max_gain ? compute_gain(i) : max_gain;
    }
    if (max_gain == 0) return n;
    std::int16_t best_index = 0;
    for (std::int16_t i = 0; i < static_cast<std::int16_t>(n); ++i) {
      const auto index = static_cast<std::int16_t>(i & -(compute_gain(i) == max_gain ? 1 : 0));
      best_index = index > best_index ? index : best_index;
    }
    return static_cast<std::size_t>(best_index);
  }

  static std::size_t count_bits(const std::uint64_t* words, std::size_t word_count) {
    std::size_t count = 0;
    for (std::size_t i = 0; i < word_count; ++i) count += __builtin_popcountll(words[i]);
    return count;
  }

  /// Decodes four bits at a time regardless of how many remain, which mispredicts far fewer
  /// branches than a loop over the bits.
  static std::size_t list_bits(const std::uint64_t* words, std::size_t word_count,
                               std::uint32_t first_index, void* out) {
    std::size_t count = 0;
    for (std::size_t i = 0; i < word_count; ++i, first_index += 64) {
      std::uint64_t word = words[i];
      auto* next = static_cast<std::uint32_t*>(out) + count;
      count += __builtin_popcountll(word);
      do {
#pragma GCC unroll 4
        for (int j = 0; j < 4; ++j, word &= word - 1)
          *next++ = first_index + __builtin_ctzll(word | std::uint64_t{1} << 63);
      } while (word != 0);
    }
    return count;
  }

  static std::int32_t round_to_int8(const float* in, float factor, std::int8_t* out,
                                    std::size_t n) {
    if constexpr (requires { Isa::round_to_int8; }) {
      return Isa::round_to_int8(in, factor, out, n);
    } else {
      return round_to_integer(in, factor, out, n);
    }
  }

  static std::uint32_t compute_row_checksum(const void* bytes, std::size_t size) {
    return static_cast<std::uint32_t>(XXH3_64bits(bytes, size));
  }

  static constexpr Kernels make_table(const char* name) noexcept {
    return {.name = name,
            .rotate = rotate<true>,
            .unrotate = rotate<false>,
            .dot = dot,
            .compute_squared_distance = compute_squared_distance,
            .subtract = subtract,
            .compute_sign_sums = compute_sign_sums,
            .find_max_magnitude = find_max_magnitude,
            .add_multiple = add_multiple,
            .encode_fp16 = Isa::encode_fp16,
            .decode_fp16 = Isa::decode_fp16,
            .multiply = multiply,
            .compute_exact_sums = compute_exact_sums,
            .compute_exact_squared_distance = compute_exact_squared_distance,
            .round_to_int8 = round_to_int8,
            .round_to_int16 = round_to_int16,
            .expand_int8 = expand_int8,
            .dot_int8 = Isa::dot_int8,
            .round_to_odd = round_to_odd,
            .pack_levels = pack_levels,
            .unpack_levels = unpack_levels,
            .dot_packed = dot_packed,
            .dot_eight_queries = Isa::dot_eight_queries,
            .pack_signs = pack_signs,
            .expand_signs = Isa::expand_signs,
            .estimate_codes = GraphSearchKernels<Isa>::estimate_codes,
            .estimate_runs = GraphSearchKernels<Isa>::estimate_runs,
            .estimate_shared_runs = GraphSearchKernels<Isa>::estimate_shared_runs,
            .count_bits = count_bits,
            .list_bits = list_bits,
            .compare_below = GraphSearchKernels<Isa>::compare_below,
            .find_rank_limit = GraphSearchKernels<Isa>::find_rank_limit,
            .update_gradient = update_gradient,
            .unpack_links = GraphSearchKernels<Isa>::unpack_links,
            .sort_keys = GraphSearchKernels<Isa>::sort_keys,
            .merge_keys = GraphSearchKernels<Isa>::merge_keys,
            .gather_low_bits = GraphSearchKernels<Isa>::gather_low_bits,
            .compute_row_checksum = compute_row_checksum};
  }
};

}  // namespace bitsieve
