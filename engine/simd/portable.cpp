#include <Eigen/Core>

#include "engine/simd/shared_kernels.hpp"

namespace bitsieve {
namespace {

struct Portable {
  using Arch = xsimd::default_arch;
  using PartialSums = int;

  template <typename Visitor>
  static void for_each_bit(const std::byte* code, std::size_t group_count, Visitor visit) {
    for (std::size_t group = 0; group < group_count; ++group) {
      for (std::size_t j = 0; j < 8; ++j) {
        for (std::size_t i = 0; i < 16; ++i) {
          visit(group * group_dims + 16 * j + i,
                std::to_integer<int>(code[16 * group + i] >> j) & 1);
        }
      }
    }
  }

  static PartialSums sum_selected_levels(const std::byte* code, const std::int8_t* levels,
                                         std::size_t group_count) {
    int sum = 0;
    for_each_bit(code, group_count, [&](std::size_t dim, int bit) { sum += levels[dim] * bit; });
    return sum;
  }

  static void reduce_four_sums(const PartialSums* partial_sums, float* out) {
    for (std::size_t i = 0; i < 4; ++i) out[i] = static_cast<float>(partial_sums[i]);
  }

  static void expand_signs(const std::byte* code, float scale, const float* center, float* out,
                           std::size_t n) {
    for_each_bit(code, n / group_dims, [&](std::size_t dim, int bit) {
      out[dim] = center[dim] + scale * static_cast<float>(2 * bit - 1);
    });
  }

  static void encode_fp16(const float* in, std::byte* out, std::size_t dim) {
    for (std::size_t i = 0; i < dim; ++i) {
      const Eigen::half half(in[i]);
      std::memcpy(out + 2 * i, &half, sizeof half);
    }
  }

  static void decode_fp16(const std::byte* in, float* out, std::size_t dim) {
    for (std::size_t i = 0; i < dim; ++i) {
      std::uint16_t bits = 0;
      std::memcpy(&bits, in + 2 * i, sizeof bits);
      out[i] = static_cast<float>(Eigen::numext::bit_cast<Eigen::half>(bits));
    }
  }

  static std::int64_t dot_int8(const std::int16_t* query, const std::int8_t* row, std::size_t n) {
    std::int64_t sum = 0;
    for (std::size_t group = 0; group < n; group += group_dims) {
      std::int32_t group_sum = 0;
      for (std::size_t i = group; i < group + group_dims; ++i) group_sum += query[i] * row[i];
      sum += group_sum;
    }
    return sum;
  }

  static void dot_eight_queries(const std::int8_t* const* levels, const std::int8_t* row,
                                std::size_t n, float* out) {
    for (std::size_t query = 0; query < 8; ++query) {
      int sum = 0;
      for (std::size_t i = 0; i < n; ++i) sum += levels[query][i] * (row[i] + 128);
      out[query] = static_cast<float>(sum);
    }
  }
};

}  // namespace

extern const Kernels portable_kernels = SharedKernels<Portable>::make_table("portable");

}  // namespace bitsieve
