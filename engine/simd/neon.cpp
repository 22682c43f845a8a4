#ifdef __aarch64__

#include <arm_neon.h>

#include "engine/simd/shared_kernels.hpp"

namespace bitsieve {
namespace {

/// Kernels for NEON with the dot product extension.
struct Neon {
  using Arch = xsimd::neon64;

  /// A sum in 32-bit lanes, before horizontal reduction.
  using PartialSums = int32x4_t;

  /// Returns -1 (all bits set) for each byte of `group` in which `bit` is set, and 0 for the
  /// others.
  static int8x16_t expand_bit_mask(const std::byte* group, unsigned bit) {
    return vreinterpretq_s8_u8(vtstq_u8(vld1q_u8(reinterpret_cast<const std::uint8_t*>(group)),
                                        vdupq_n_u8(static_cast<std::uint8_t>(1U << bit))));
  }

  static PartialSums sum_selected_levels(const std::byte* code, const std::int8_t* levels,
                                         std::size_t group_count) {
    int32x4_t negated_sums[4]{};
    for (std::size_t group = 0; group < group_count; ++group, code += 16, levels += group_dims) {
#pragma GCC unroll 8
      for (std::size_t j = 0; j < 8; ++j) {
        negated_sums[j % 4] =
            vdotq_s32(negated_sums[j % 4], expand_bit_mask(code, j), vld1q_s8(levels + 16 * j));
      }
    }
    return -(negated_sums[0] + negated_sums[1] + (negated_sums[2] + negated_sums[3]));
  }

  static void reduce_four_sums(const PartialSums* partial_sums, float* out) {
    vst1q_f32(out, vcvtq_f32_s32(vpaddq_s32(vpaddq_s32(partial_sums[0], partial_sums[1]),
                                            vpaddq_s32(partial_sums[2], partial_sums[3]))));
  }

  static void expand_signs(const std::byte* code, float scale, const float* center, float* out,
                           std::size_t n) {
    for (std::size_t group = 0; group < n; group += group_dims, code += 16) {
      for (std::size_t j = 0; j < 8; ++j) {
        const int8x16_t mask = expand_bit_mask(code, j);
        const int16x8_t halves[2]{vmovl_s8(vget_low_s8(mask)), vmovl_high_s8(mask)};
        const int32x4_t quarters[4]{vmovl_s16(vget_low_s16(halves[0])), vmovl_high_s16(halves[0]),
                                    vmovl_s16(vget_low_s16(halves[1])), vmovl_high_s16(halves[1])};
        for (std::size_t i = 0; i < 4; ++i) {
          const std::size_t offset = group + 16 * j + 4 * i;
          const float32x4_t step = vbslq_f32(vreinterpretq_u32_s32(quarters[i]), vdupq_n_f32(scale),
                                             vdupq_n_f32(-scale));
          vst1q_f32(out + offset, vld1q_f32(center + offset) + step);
        }
      }
    }
  }

  static void encode_fp16(const float* in, std::byte* __restrict out, std::size_t dim) {
    for (std::size_t i = 0; i < dim; ++i) {
      const auto half = static_cast<float16_t>(in[i]);
      std::memcpy(out + 2 * i, &half, sizeof half);
    }
  }

  static void decode_fp16(const std::byte* in, float* __restrict out, std::size_t dim) {
    for (std::size_t i = 0; i < dim; ++i) {
      float16_t half;
      std::memcpy(&half, in + 2 * i, sizeof half);
      out[i] = half;
    }
  }

  static std::int64_t dot_int8(const std::int16_t* query, const std::int8_t* row, std::size_t n) {
    int32x4_t sums[4]{};
    for (std::size_t i = 0; i < n; i += 16) {
      for (std::size_t j = 0; j < 2; ++j) {
        const int16x8_t a = vld1q_s16(query + i + 8 * j);
        const int16x8_t b = vmovl_s8(vld1_s8(row + i + 8 * j));
        sums[2 * j] = vmlal_s16(sums[2 * j], vget_low_s16(a), vget_low_s16(b));
        sums[2 * j + 1] = vmlal_high_s16(sums[2 * j + 1], a, b);
      }
    }
    return vaddlvq_s32(sums[0] + sums[1]) + vaddlvq_s32(sums[2] + sums[3]);
  }

  /// SDOT takes two signed operands, so the bias of 128 is accumulated as a separate product.
  static void dot_eight_queries(const std::int8_t* const* levels, const std::int8_t* row,
                                std::size_t n, float* out) {
    int32x4_t sums[8]{};
    int32x4_t negated_biases[8]{};
    for (std::size_t i = 0; i < n; i += 16) {
#pragma GCC unroll 8
      for (std::size_t j = 0; j < 8; ++j) {
        sums[j] = vdotq_s32(sums[j], vld1q_s8(levels[j] + i), vld1q_s8(row + i));
        negated_biases[j] = vdotq_s32(negated_biases[j], vld1q_s8(levels[j] + i), vdupq_n_s8(-128));
      }
    }
    for (std::size_t j = 0; j < 8; ++j) sums[j] -= negated_biases[j];
    reduce_four_sums(sums, out);
    reduce_four_sums(sums + 4, out + 4);
  }
};

}  // namespace

extern const Kernels neon_kernels = SharedKernels<Neon>::make_table("neon");

}  // namespace bitsieve

#endif
