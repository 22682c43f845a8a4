#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace bitsieve {

/// Dimensions per 16-byte group of a binary code. Bit j of byte i in a group is the sign of
/// dimension 16 j + i, so one bit mask selects 16 consecutive dimensions and the query needs no
/// shuffle.
inline constexpr std::size_t group_dims = 128;
inline constexpr std::size_t cache_line_bytes = 64;

/// A level is a quantized integer value. This is the largest query level for scoring binary codes:
/// the sum of four such levels fits in an int8.
inline constexpr int max_code_level = 31;
/// The largest query level for rescoring: its products with int8 values accumulate in 32-bit lanes
/// without overflow at the maximum dimension.
inline constexpr int max_rescore_level = 2047;

/// Rounds of the randomized Hadamard transform. Stored codes depend on this value.
inline constexpr std::size_t rotation_rounds = 4;
/// A centroid index is stored in one byte.
inline constexpr std::size_t max_centroids = 256;

/// The RaBitQ correction factors of a binary code or a rescore vector. `scale_and_centroid` is a
/// float whose low byte is replaced by the index of the row's centroid. quantize/codec.hpp defines
/// `scale` and `offset`.
struct CodeFactors {
  std::uint32_t scale_and_centroid;
  float offset;
};

/// For each four dimensions of a query, the 16 sums that a code's four bits can select. A kernel
/// set that scores codes by table lookup fills them on first use.
struct LookupTables {
  /// Capacity for `4 * padded_dim` entries.
  std::uint8_t* entries = nullptr;
  /// The sum of the negative levels, which is subtracted from the entries to make them unsigned.
  std::int32_t offset = 0;
  bool is_filled = false;
};

/// The query-dependent coefficients of the distance estimate for the rows of one centroid. With S
/// the sum of `levels` over the set bits of a code, the estimate is
/// `base + offset - scale * (step * S + bias)`.
struct CentroidCoefficients {
  const std::int8_t* levels;
  float base;
  float bias;
  float step;
  /// Null, or the lookup tables of `levels`. Centroids with the same `levels` share them.
  LookupTables* tables;
};

struct CodeQuery {
  std::size_t padded_dim;
  /// Indexed by centroid. If an element's `levels` is null, the kernel first calls
  /// `fill_coefficients(context, centroid)`.
  const CentroidCoefficients* coefficients;
  void (*fill_coefficients)(void* context, std::uint32_t centroid);
  void* context;
};

/// `estimate_codes` is fastest if its `count` is a multiple of this.
inline constexpr std::size_t codes_per_batch = 32;
/// A *run* is this many codes that are consecutive in memory.
inline constexpr std::size_t codes_per_run = 8;
/// The number of values that `compare_below` reads.
inline constexpr std::size_t values_per_mask = 64;

/// The number of codes that `estimate_codes` prefetches ahead of the one it scores. It depends on
/// how many outstanding cache misses the CPU supports: more prefetches than that stall it.
extern const std::size_t prefetch_distance;
inline constexpr std::size_t max_prefetch_distance = 56;

/// An entry of the beam search's sorted candidate list. Keys compare as integers and are nonzero.
using BeamKey = std::uint64_t;
/// The maximum `count` of `sort_keys` and `merge_keys`, and the number of keys that
/// `gather_low_bits` reads.
inline constexpr std::size_t keys_per_batch = 64;
/// Extra elements required at the end of key and link arrays, because kernels load and store whole
/// registers.
inline constexpr std::size_t simd_padding_items = 16;

/// The sums over a residual from which its RaBitQ factors are computed.
struct SignSums {
  /// The L1 norm of the residual.
  float absolute;
  /// The squared L2 norm of the residual.
  float squared;
  /// The sum of `shift[i]`, negated where the residual is not positive.
  float signed_shift;
};

/// The dot product of a query and a row, and the row's squared norm.
struct ExactSums {
  double product;
  double row_squared_norm;
};

/// The function table of the inner loops for one instruction set. A length `n` must be a multiple
/// of `group_dims`; a length `dim` is arbitrary. Pointers need only the alignment of their type.
struct Kernels {
  const char* name;

  /// `rotate` applies the randomized Hadamard transform, which is orthogonal, in place; `unrotate`
  /// inverts it. `signs` holds `rotation_rounds * n` values of 1 or -1.
  void (*rotate)(float* values, const float* signs, std::size_t n);
  void (*unrotate)(float* values, const float* signs, std::size_t n);
  float (*dot)(const float* a, const float* b, std::size_t n);
  float (*compute_squared_distance)(const float* a, const float* b, std::size_t n);
  /// Computes `out = a - b`, and returns the maximum absolute value in `out`.
  float (*subtract)(const float* a, const float* b, float* out, std::size_t n);
  SignSums (*compute_sign_sums)(const float* residual, const float* shift, std::size_t n);

  float (*find_max_magnitude)(const float* in, std::size_t dim);
  /// Computes `out += factor * in`.
  void (*add_multiple)(const float* in, float factor, float* out, std::size_t dim);

  /// Convert between float and IEEE 754 binary16, rounding to nearest.
  void (*encode_fp16)(const float* in, std::byte* out, std::size_t dim);
  void (*decode_fp16)(const std::byte* in, float* out, std::size_t dim);

  /// `multiply`, `compute_exact_sums` and `compute_exact_squared_distance` compute in double
  /// precision, in which no finite float input overflows or underflows.
  void (*multiply)(const float* in, double factor, float* out, std::size_t dim);
  ExactSums (*compute_exact_sums)(const float* query, const float* row, std::size_t dim);
  double (*compute_exact_squared_distance)(const float* a, const float* b, std::size_t dim);

  /// Compute `out = round(in * factor)`, which must fit in the output type. `round_to_int8` returns
  /// the sum of `out`.
  std::int32_t (*round_to_int8)(const float* in, float factor, std::int8_t* out, std::size_t n);
  void (*round_to_int16)(const float* in, float factor, std::int16_t* out, std::size_t n);
  /// Computes `out = center + scale * in`.
  void (*expand_int8)(const std::int8_t* in, float scale, const float* center, float* out,
                      std::size_t n);
  std::int64_t (*dot_int8)(const std::int16_t* query, const std::int8_t* row, std::size_t n);

  /// `round_to_odd`, `pack_levels`, `unpack_levels` and `dot_packed` handle levels of 4 or 2
  /// `bits`: the odd integers of magnitude below 2^bits. In a packed group, the lowest bit field of
  /// the bytes holds the first consecutive dimensions, the next field the following ones, and so
  /// on.
  void (*round_to_odd)(const float* in, float factor, unsigned bits, std::int8_t* out,
                       std::size_t n);
  void (*pack_levels)(const std::int8_t* in, unsigned bits, std::byte* out, std::size_t n);
  void (*unpack_levels)(const std::byte* in, unsigned bits, std::int8_t* out, std::size_t n);
  std::int64_t (*dot_packed)(const std::int16_t* query, const std::byte* row, unsigned bits,
                             std::size_t n);

  /// Sets `out[j]` to the sum over i of `levels[j][i] * (row[i] + 128)`, for eight queries j.
  /// Levels must not exceed `max_code_level` in magnitude.
  void (*dot_eight_queries)(const std::int8_t* const* levels, const std::int8_t* row, std::size_t n,
                            float* out);

  void (*pack_signs)(const float* in, std::byte* code, std::size_t n);
  /// Sets `out` to `center + scale` where a bit of `code` is set, and to `center - scale`
  /// elsewhere.
  void (*expand_signs)(const std::byte* code, float scale, const float* center, float* out,
                       std::size_t n);
  /// Estimates the distances to `count` codes, each followed by its CodeFactors. It prefetches
  /// `codes[i]` for i from `prefetch_distance` to `prefetch_limit - 1`; the caller prefetches the
  /// earlier ones.
  void (*estimate_codes)(const CodeQuery& query, const std::byte* const* codes, std::size_t count,
                         std::size_t prefetch_limit, float* out);

  /// Like `estimate_codes`, for the codes of `run_count` runs. `code_bytes` is their stride.
  void (*estimate_runs)(const CodeQuery& query, const std::byte* const* runs, std::size_t run_count,
                        std::size_t code_bytes, float* out);

  /// Has the effect of `estimate_runs` for each of `queries`, with that element of `outs`.
  void (*estimate_shared_runs)(const CodeQuery* queries, std::size_t query_count,
                               const std::byte* const* runs, std::size_t run_count,
                               std::size_t code_bytes, float* const* outs);

  /// Returns the number of set bits.
  std::size_t (*count_bits)(const std::uint64_t* words, std::size_t word_count);
  /// Writes `first_index` plus the index of each set bit to `out` as 32-bit integers, and returns
  /// their count. It may write `simd_padding_items` more.
  std::size_t (*list_bits)(const std::uint64_t* words, std::size_t word_count,
                           std::uint32_t first_index, void* out);

  /// Returns a mask whose bit i is set if `values[i] < limit`.
  std::uint64_t (*compare_below)(const float* values, float limit);
  /// Returns a limit such that at least `rank` of the `count` values, and usually few more, are
  /// below it. It is infinite if `rank` is not less than `count`.
  float (*find_rank_limit)(const float* values, std::size_t count, std::size_t rank);

  /// One step of noise shaping: subtracts `factor * column[i]` from each `gradient[i]`, and returns
  /// an index that maximizes `signs[i] * gradient[i] - thresholds[i]`, or `n` if that is not
  /// positive.
  std::size_t (*update_gradient)(std::int16_t* gradient, const std::int8_t* column, int factor,
                                 const std::int16_t* signs, const std::int16_t* thresholds,
                                 std::size_t n);

  /// Unpacks `count` (at most 64) integers of `link_bits` bits each into `out`, which has capacity
  /// for 64, and returns an upper bound on them. It reads only the first `word_count` words of
  /// `packed`, which another thread may be writing.
  std::uint32_t (*unpack_links)(const std::uint32_t* packed, std::size_t word_count,
                                std::size_t link_bits, std::size_t count, void* out);
  /// Sorts `count` keys in ascending order. Of equal keys, it writes one, followed by a 0 for each
  /// duplicate.
  void (*sort_keys)(const BeamKey* in, std::size_t count, BeamKey* out);
  /// Inserts `count` keys into the `size` existing `keys`, so that `new_keys[i]` is at index
  /// `positions[i]`. `positions` must be ascending.
  void (*merge_keys)(BeamKey* keys, std::size_t size, const BeamKey* new_keys,
                     const std::size_t* positions, std::size_t count);
  /// Returns a mask whose bit i is the lowest bit of `keys[i]`.
  std::uint64_t (*gather_low_bits)(const BeamKey* keys);

  /// Returns the low 32 bits of XXH3. It is a kernel because every query verifies the rows it
  /// reads.
  std::uint32_t (*compute_row_checksum)(const void* bytes, std::size_t size);
};

/// Returns the kernel sets that this CPU supports, from the portable one to the fastest.
std::vector<const Kernels*> get_supported_kernels();

/// Returns the kernel set named by the environment variable BITSIEVE_KERNELS, or the fastest if
/// that is unset. Throws `invalid_argument` if the named set is unsupported.
const Kernels& get_kernels();

}  // namespace bitsieve
