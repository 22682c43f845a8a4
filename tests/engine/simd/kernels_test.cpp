#include "engine/simd/kernels.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <deque>
#include <numeric>
#include <random>
#include <set>
#include <utility>

#include "engine/base/checksum.hpp"
#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

constexpr std::array<std::size_t, 12> padded_dims{256,  384,  512,  640,  768,  896,
                                                  1024, 1152, 1536, 1920, 4096, 16'384};

template <typename Check>
void for_each_kernel_and_dim(Check check) {
  for (const Kernels* simd : get_supported_kernels()) {
    for (const std::size_t n : padded_dims) {
      INFO(std::string(simd->name), " at ", n);
      check(*simd, n);
    }
  }
}

double compute_reference_dot(std::span<const float> a, std::span<const float> b) {
  return compute_reference_score(Metric::dot, a, b);
}

TEST_CASE("get_kernels returns the set named by BITSIEVE_KERNELS, or else the fastest") {
  const char* requested_name = std::getenv("BITSIEVE_KERNELS");
  CHECK(std::string(get_kernels().name) ==
        (requested_name != nullptr ? requested_name : get_supported_kernels().back()->name));
}

TEST_CASE("float kernels agree with scalar code") {
  for_each_kernel_and_dim([](const Kernels& simd, std::size_t n) {
    const Vectors vectors = make_gaussian_vectors(2, n, n);
    const float* a = vectors[0].data();
    const float* b = vectors[1].data();
    const auto approximate = [&](double expected) {
      return doctest::Approx(expected).epsilon(1e-4).scale(100);
    };
    CHECK(simd.dot(a, b, n) == approximate(compute_reference_dot(vectors[0], vectors[1])));
    CHECK(simd.compute_squared_distance(a, b, n) ==
          approximate(std::pow(compute_reference_score(Metric::l2, vectors[0], vectors[1]), 2)));

    std::vector<float> difference(n);
    std::vector<float> expected(n);
    float max_magnitude = 0;
    double absolute = 0;
    double signed_shift = 0;
    for (std::size_t i = 0; i < n; ++i) {
      expected[i] = a[i] - b[i];
      max_magnitude = std::max(max_magnitude, std::abs(expected[i]));
      absolute += std::abs(a[i]);
      signed_shift += a[i] > 0 ? b[i] : -b[i];
    }
    CHECK(simd.subtract(a, b, difference.data(), n) == max_magnitude);
    CHECK(difference == expected);
    CHECK(simd.compute_sign_sums(a, b, n).absolute == approximate(absolute));
    CHECK(simd.compute_sign_sums(a, b, n).signed_shift == approximate(signed_shift));
  });
}

TEST_CASE("double-precision kernels are accurate at any dimension and magnitude") {
  for (const Kernels* simd : get_supported_kernels()) {
    for (const std::size_t dim : {1, 3, 17, 100, 769}) {
      for (const float magnitude : {1e-42F, 1.0F, 1e37F}) {
        Vectors vectors = make_gaussian_vectors(2, dim, dim);
        for (float& value : vectors.values) value *= magnitude;
        const ExactSums sums = simd->compute_exact_sums(vectors[0].data(), vectors[1].data(), dim);
        CHECK(sums.product / compute_reference_dot(vectors[0], vectors[1]) == doctest::Approx(1));
        CHECK(sums.row_squared_norm / compute_reference_dot(vectors[1], vectors[1]) ==
              doctest::Approx(1));
        CHECK(std::sqrt(
                  simd->compute_exact_squared_distance(vectors[0].data(), vectors[1].data(), dim)) /
                  compute_reference_score(Metric::l2, vectors[0], vectors[1]) ==
              doctest::Approx(1));
      }
    }
  }
}

TEST_CASE("rotate preserves distances, densifies basis vectors, and matches the portable kernel") {
  for_each_kernel_and_dim([](const Kernels& simd, std::size_t n) {
    Vectors signs = make_gaussian_vectors(rotation_rounds, n, 1);
    for (float& sign : signs.values) sign = std::copysign(1.0F, sign);
    const Vectors original_vectors = make_gaussian_vectors(2, n, 2);
    Vectors rotated_vectors = original_vectors;
    Vectors portable = original_vectors;
    for (const std::size_t row : {0, 1})
      simd.rotate(rotated_vectors[row].data(), signs.values.data(), n);
    get_supported_kernels()[0]->rotate(portable[0].data(), signs.values.data(), n);
    CHECK(compute_reference_score(Metric::l2, rotated_vectors[0], rotated_vectors[1]) ==
          doctest::Approx(
              compute_reference_score(Metric::l2, original_vectors[0], original_vectors[1])));
    CHECK(compute_reference_score(Metric::cosine, rotated_vectors[0], portable[0]) ==
          doctest::Approx(1));

    simd.unrotate(rotated_vectors[0].data(), signs.values.data(), n);
    CHECK(compute_reference_score(Metric::l2, rotated_vectors[0], original_vectors[0]) < 1e-3);

    for (const std::size_t nonzero_index : {std::size_t{0}, n / 2, n - 1}) {
      std::vector<float> unit(n);
      unit[nonzero_index] = 1;
      simd.rotate(unit.data(), signs.values.data(), n);
      const double l1_norm =
          std::accumulate(unit.begin(), unit.end(), 0.0,
                          [](double sum, float value) { return sum + std::abs(value); });
      CHECK(l1_norm / std::sqrt(n) > 0.75);  // A random direction gives 0.80.
    }
  });
}

TEST_CASE("binary code kernels agree with scalar code, including at extreme levels") {
  for_each_kernel_and_dim([](const Kernels& simd, std::size_t n) {
    for (const int extreme_level : {0, max_code_level, -max_code_level}) {
      Vectors vectors = make_gaussian_vectors(2, n, 3);
      std::vector<std::int8_t> levels(n);
      int sum = 0;
      for (std::size_t i = 0; i < n; ++i) {
        if (extreme_level != 0) vectors[0][i] = 1;
        levels[i] = static_cast<std::int8_t>(
            extreme_level != 0 ? extreme_level : static_cast<int>(vectors[1][i] * 6));
        sum += vectors[0][i] > 0 ? levels[i] : 0;
      }
      std::vector<std::byte> code(n / 8 + sizeof(CodeFactors));
      simd.pack_signs(vectors[0].data(), code.data(), n);
      store_value(&code[n / 8], CodeFactors{std::bit_cast<std::uint32_t>(2.0F) + 1, 5});
      const std::array<CentroidCoefficients, 2> terms{{{}, {levels.data(), 100, 3, 0.5F, nullptr}}};
      const std::byte* code_pointer = code.data();
      float estimate = 0;
      simd.estimate_codes({n, terms.data(), nullptr, nullptr}, &code_pointer, 1, 1, &estimate);
      CHECK(estimate == static_cast<float>(100 + 5 - (sum + 6)));

      std::vector<float> expanded(n);
      std::vector<float> expected(n);
      for (std::size_t i = 0; i < n; ++i)
        expected[i] = vectors[1][i] + (vectors[0][i] > 0 ? 2.0F : -2.0F);
      simd.expand_signs(code.data(), 2, vectors[1].data(), expanded.data(), n);
      CHECK(expanded == expected);
    }
  });
}

TEST_CASE("estimate_codes does not depend on the position of a code in the batch") {
  for_each_kernel_and_dim([](const Kernels& simd, std::size_t n) {
    const Vectors vectors = make_gaussian_vectors(8, n, 6);
    std::vector<std::int8_t> levels(n);
    simd.round_to_int8(vectors[7].data(), 5, levels.data(), n);
    const CentroidCoefficients term{levels.data(), 0.37F, 0.011F, -0.23F, nullptr};
    const CodeQuery query{n, &term, nullptr, nullptr};
    std::array<std::vector<std::byte>, 7> codes;
    std::array<const std::byte*, 7> code_pointers{};
    std::array<float, 7> single_estimates{};
    for (std::size_t i = 0; i < codes.size(); ++i) {
      codes[i].resize(n / 8 + sizeof(CodeFactors));
      simd.pack_signs(vectors[i].data(), codes[i].data(), n);
      store_value(&codes[i][n / 8],
                  CodeFactors{std::bit_cast<std::uint32_t>(vectors[i][0]) & ~0xffU, vectors[i][1]});
      code_pointers[i] = codes[i].data();
      simd.estimate_codes(query, &code_pointers[i], 1, 1, &single_estimates[i]);
    }
    std::array<float, 7> batch_estimates{};
    simd.estimate_codes(query, code_pointers.data(), 7, 7, batch_estimates.data());
    CHECK(batch_estimates == single_estimates);
  });
}

enum class CodePattern : std::uint8_t {
  one_anchor,
  /// A few codes have a second anchor, so that batches of both kinds occur.
  rare_second_anchor,
  mixed_anchors,
  no_tables,
  /// All levels are at one extreme, and the first codes have all bits set or clear.
  max_levels,
  min_levels,
};

/// A `CodeQuery` with unfilled coefficients. Centroid 3 has its own anchor.
class LazyCodeQuery {
 public:
  LazyCodeQuery(std::size_t n, CodePattern pattern, std::uint32_t seed) : n_(n) {
    std::mt19937 random(seed);
    std::uniform_real_distribution<float> uniform(-2, 2);
    for (std::size_t anchor = 0; anchor < 2; ++anchor) {
      for (std::size_t i = 0; i < n; ++i) {
        int level = static_cast<int>(random() % (2 * max_code_level + 1)) - max_code_level;
        if (pattern == CodePattern::max_levels) level = max_code_level;
        if (pattern == CodePattern::min_levels) level = -max_code_level;
        levels_[anchor].push_back(static_cast<std::int8_t>(level));
      }
      entries_[anchor].resize(4 * n);
      tables_[anchor].entries = entries_[anchor].data();
    }
    for (std::size_t centroid = 0; centroid < expected_.size(); ++centroid) {
      const std::size_t anchor = centroid / 3;
      expected_[centroid] = {levels_[anchor].data(), uniform(random), uniform(random),
                             anchor == 0 ? 0.37F : 0.21F,
                             pattern == CodePattern::no_tables ? nullptr : &tables_[anchor]};
    }
  }
  LazyCodeQuery(const LazyCodeQuery&) = delete;
  LazyCodeQuery& operator=(const LazyCodeQuery&) = delete;

  /// Clears the coefficients and the tables.
  CodeQuery reset_query() {
    coefficients_.fill({});
    for (LookupTables& tables : tables_) tables.is_filled = false;
    const auto fill_coefficients = [](void* context, std::uint32_t centroid) {
      auto& self = *static_cast<LazyCodeQuery*>(context);
      self.coefficients_.at(centroid) = self.expected_.at(centroid);
    };
    return {n_, coefficients_.data(), fill_coefficients, this};
  }

  double compute_reference_estimate(const std::byte* code) const {
    const auto factors = load_value<CodeFactors>(code + n_ / 8);
    const CentroidCoefficients& terms = expected_.at(factors.scale_and_centroid % 256);
    int sum = 0;
    for (std::size_t i = 0; i < n_; ++i) {
      const auto byte = static_cast<unsigned>(code[i / 128 * 16 + i % 16]);
      if ((byte >> (i % 128 / 16) & 1) != 0) sum += terms.levels[i];
    }
    const double scale = std::bit_cast<float>(factors.scale_and_centroid & ~0xffU);
    return double{terms.base} + factors.offset - scale * (double{terms.step} * sum + terms.bias);
  }

 private:
  std::size_t n_;
  std::array<std::vector<std::int8_t>, 2> levels_;
  std::array<std::vector<std::uint8_t>, 2> entries_;
  std::array<LookupTables, 2> tables_;
  std::array<CentroidCoefficients, 4> expected_{};
  std::array<CentroidCoefficients, 4> coefficients_{};
};

/// Returns runs of random codes, each in its own allocation.
std::vector<std::vector<std::byte>> make_code_runs(std::size_t run_count, std::size_t n,
                                                   std::size_t code_bytes, CodePattern pattern) {
  std::mt19937 random(n);
  std::uniform_real_distribution<float> uniform(0.5F, 2);
  std::vector runs(run_count, std::vector<std::byte>(codes_per_run * code_bytes));
  for (std::size_t i = 0; i < run_count * codes_per_run; ++i) {
    std::byte* const code = &runs[i / codes_per_run][i % codes_per_run * code_bytes];
    for (std::size_t offset = 0; offset < code_bytes; offset += 4)
      store_value(code + offset, static_cast<std::uint32_t>(i < 2 ? i - 1 : random()));
    auto centroid =
        static_cast<std::uint32_t>(random() % (pattern == CodePattern::mixed_anchors ? 4 : 3));
    if (pattern == CodePattern::rare_second_anchor && (i == 63 || i == 96)) centroid = 3;
    const std::uint32_t scale_bits = std::bit_cast<std::uint32_t>(uniform(random)) & ~0xffU;
    store_value(code + n / 8, CodeFactors{scale_bits + centroid, uniform(random)});
  }
  return runs;
}

void check_estimate_kernels(std::size_t n, std::size_t code_bytes, CodePattern pattern) {
  constexpr std::size_t max_run_count = 45;
  constexpr std::size_t query_count = 3;
  constexpr float sentinel = -12'345;
  const auto storage = make_code_runs(max_run_count, n, code_bytes, pattern);
  std::vector<const std::byte*> runs;
  std::vector<const std::byte*> codes;
  for (const auto& run : storage) {
    runs.push_back(run.data());
    for (std::size_t i = 0; i < codes_per_run; ++i) codes.push_back(&run[i * code_bytes]);
  }
  std::deque<LazyCodeQuery> queries;
  for (std::uint32_t seed = 0; seed < query_count; ++seed) queries.emplace_back(n, pattern, seed);
  std::vector<double> reference;
  for (const std::byte* code : codes)
    reference.push_back(queries[0].compute_reference_estimate(code));

  for (const Kernels* simd : get_supported_kernels()) {
    INFO(std::string(simd->name));
    // A single code is never scored by table lookup.
    std::vector single_estimates(query_count, std::vector<float>(codes.size()));
    for (std::size_t j = 0; j < query_count; ++j) {
      const CodeQuery query = queries[j].reset_query();
      for (std::size_t i = 0; i < codes.size(); ++i)
        simd->estimate_codes(query, &codes[i], 1, 1, &single_estimates[j][i]);
    }
    CHECK(std::ranges::equal(single_estimates[0], reference, [](double actual, double expected) {
      return std::abs(actual - expected) <= 1e-6 * (10 + std::abs(expected));
    }));
    const auto get_expected = [&](std::size_t query_index, std::size_t count) {
      std::vector<float> expected = single_estimates[query_index];
      expected.resize(count);
      expected.push_back(sentinel);
      return expected;
    };
    for (const std::size_t count : {0, 3, 15, 16, 31, 32, 33, 48, 64, 65, 130}) {
      INFO(count, " codes");
      const std::vector located_codes(codes.data(), codes.data() + count + count % 2 * 40);
      std::vector<float> out(count + 1, sentinel);
      simd->estimate_codes(queries[0].reset_query(), located_codes.data(), count,
                           located_codes.size(), out.data());
      CHECK(out == get_expected(0, count));
    }
    for (const std::size_t run_count : {1, 3, 4, 5, 8, 13, 45}) {
      INFO(run_count, " runs");
      const std::size_t count = run_count * codes_per_run;
      const std::vector located_runs(runs.data(), runs.data() + run_count);
      std::vector<float> out(count + 1, sentinel);
      simd->estimate_runs(queries[0].reset_query(), located_runs.data(), run_count, code_bytes,
                          out.data());
      CHECK(out == get_expected(0, count));

      const std::size_t shared_count = run_count == 8 ? 1 : query_count;
      std::vector outs(shared_count, std::vector<float>(count + 1, sentinel));
      std::vector<CodeQuery> code_queries;
      std::vector<float*> out_pointers;
      for (std::size_t j = 0; j < shared_count; ++j) {
        code_queries.push_back(queries[j].reset_query());
        out_pointers.push_back(outs[j].data());
      }
      simd->estimate_shared_runs(code_queries.data(), shared_count, located_runs.data(), run_count,
                                 code_bytes, out_pointers.data());
      for (std::size_t j = 0; j < shared_count; ++j) CHECK(outs[j] == get_expected(j, count));
    }
  }
}

TEST_CASE("the three estimate kernels agree with scalar code, and exactly with each other") {
  using enum CodePattern;
  for (const std::size_t n : {256, 384, 512, 640, 768, 1024, 1152, 1536, 2048, 2176, 2304}) {
    for (const CodePattern pattern :
         {one_anchor, rare_second_anchor, mixed_anchors, no_tables, max_levels, min_levels}) {
      // Under dot, the norm follows each code.
      for (const std::size_t norm_bytes : {0, 4}) {
        if (norm_bytes > 0 && pattern > rare_second_anchor) continue;
        INFO("n ", n, ", pattern ", static_cast<int>(pattern), ", norm_bytes ", norm_bytes);
        check_estimate_kernels(n, n / 8 + sizeof(CodeFactors) + norm_bytes, pattern);
      }
    }
  }
}

TEST_CASE("compare_below matches scalar comparisons, including ties, infinities and NaN") {
  constexpr std::array<float, 8> samples{-INFINITY, -1, -0.0F, 0, 1, 1.0000001F, INFINITY, NAN};
  std::mt19937 random(9);
  for (const Kernels* simd : get_supported_kernels()) {
    for (const float limit : samples) {
      std::vector<float> values(values_per_mask + 1);
      for (float& value : values) value = samples[random() % samples.size()];
      std::uint64_t expected = 0;
      for (std::size_t i = values_per_mask; i > 0; --i)
        expected = 2 * expected + (values[i] < limit ? 1 : 0);
      CHECK(simd->compare_below(&values[1], limit) == expected);
    }
  }
}

TEST_CASE("find_rank_limit passes at least rank values, and few more unless they tie") {
  for (const Kernels* simd : get_supported_kernels()) {
    for (const std::size_t count : {1, 7, 64, 127, 128, 129, 1000, 9000}) {
      for (const std::string kind : {"random", "sorted", "tied", "equal", "infinite", "huge"}) {
        std::vector<float> values = make_gaussian_vectors(1, count, count).values;
        if (kind == "sorted") std::ranges::sort(values);
        for (std::size_t i = 0; i < count; ++i) {
          if (kind == "tied") values[i] = std::round(values[i]);
          if (kind == "equal") values[i] = 3;
          if (kind == "infinite" && i % 3 == 1) values[i] = i == 4 ? -INFINITY : INFINITY;
          if (kind == "huge") values[i] *= 5e37F;
        }
        const auto count_below = [&](float limit) {
          return static_cast<std::size_t>(
              std::ranges::count_if(values, [=](float value) { return value < limit; }));
        };
        for (const std::size_t rank : {1, 10, 16, 17, 100, 512, 513, 999}) {
          INFO(std::string(simd->name), ": rank ", rank, " of ", count, " ", kind, " values");
          const float limit = simd->find_rank_limit(values.data(), count, rank);
          if (rank >= count) CHECK(limit == INFINITY);
          CHECK(count_below(limit) >= std::min(rank, count_below(INFINITY)));
          if (kind == "random" || kind == "huge") CHECK(count_below(limit) <= 2 * rank + 4);
        }
      }
    }
  }
}

TEST_CASE("update_gradient matches scalar code, including ties and no positive gain") {
  std::mt19937 random(10);
  const auto draw_integer = [&](int limit) {
    return std::uniform_int_distribution(-limit, limit)(random);
  };
  for_each_kernel_and_dim([&](const Kernels& simd, std::size_t n) {
    for (const int max_gradient : {0, 3, 20'000}) {
      for (const int factor : {0, 2, -2}) {
        std::vector<std::int16_t> gradient(n);
        std::vector<std::int16_t> expected(n);
        std::vector<std::int16_t> signs(n);
        std::vector<std::int16_t> thresholds(n);
        std::vector<std::int8_t> column(n);
        std::vector<int> gains(n);
        for (std::size_t i = 0; i < n; ++i) {
          gradient[i] = static_cast<std::int16_t>(draw_integer(max_gradient));
          column[i] = static_cast<std::int8_t>(draw_integer(127));
          signs[i] = random() % 2 == 0 ? 1 : -1;
          thresholds[i] = static_cast<std::int16_t>(max_gradient > 3 ? random() % 4001 : 0);
          expected[i] = static_cast<std::int16_t>(gradient[i] - factor * column[i]);
          gains[i] = signs[i] * expected[i] - thresholds[i];
        }
        const std::size_t index = simd.update_gradient(gradient.data(), column.data(), factor,
                                                       signs.data(), thresholds.data(), n);
        const int max_gain = std::ranges::max(gains);
        CHECK(gradient == expected);
        CHECK((max_gain > 0 ? gains.at(index) == max_gain : index == n));
      }
    }
  });
}

TEST_CASE("count_bits and list_bits match a loop over the bits") {
  constexpr std::uint32_t first_index = 4'000'000'000;
  std::mt19937_64 random(11);
  for (const Kernels* simd : get_supported_kernels()) {
    for (const std::size_t word_count : {0, 1, 2, 7, 8, 9, 65}) {
      for (const std::uint64_t percent : {0, 2, 50, 100}) {
        std::vector<std::uint64_t> words(word_count);
        std::vector<std::uint32_t> expected;
        for (std::uint32_t bit = 0; bit < 64 * word_count; ++bit) {
          if (random() % 100 >= percent) continue;
          words[bit / 64] |= std::uint64_t{1} << bit % 64;
          expected.push_back(first_index + bit);
        }
        std::vector<std::uint32_t> indexes(expected.size() + simd_padding_items + 1, 7);
        CHECK(simd->count_bits(words.data(), word_count) == expected.size());
        CHECK(simd->list_bits(words.data(), word_count, first_index, indexes.data()) ==
              expected.size());
        CHECK(indexes.back() == 7);
        indexes.resize(expected.size());
        CHECK(indexes == expected);
      }
    }
  }
}

TEST_CASE("unpack_links matches bitwise unpacking at every bit width and length") {
  std::mt19937 random(7);
  for (const Kernels* simd : get_supported_kernels()) {
    for (const std::size_t word_count : {1, 7, 15, 16, 21, 52}) {
      std::vector<std::uint32_t> packed(word_count);
      std::generate(packed.begin(), packed.end(), std::ref(random));
      for (std::size_t link_bits = 1; link_bits <= 32; ++link_bits) {
        std::vector<std::uint32_t> expected(std::min<std::size_t>(64, 32 * word_count / link_bits));
        for (std::size_t bit = 0; bit < expected.size() * link_bits; ++bit) {
          expected[bit / link_bits] |= (packed[bit / 32] >> bit % 32 & 1) << bit % link_bits;
        }
        for (; !expected.empty(); expected.resize(expected.size() * 2 / 3)) {
          INFO(std::string(simd->name), ": ", expected.size(), " of ", link_bits, " bits in ",
               word_count);
          std::vector<std::uint32_t> links(64);
          CHECK(simd->unpack_links(packed.data(), word_count, link_bits, expected.size(),
                                   links.data()) ==
                *std::max_element(expected.begin(), expected.end()));
          links.resize(expected.size());
          CHECK(links == expected);
        }
      }
    }
  }
}

TEST_CASE("sort_keys and merge_keys match std::set and std::merge") {
  std::mt19937_64 random(8);
  for (const Kernels* simd : get_supported_kernels()) {
    for (const std::size_t size : {0, 1, 8, 77, 1000, 3000}) {
      for (const std::size_t count : {1, 5, 16, 17, 64}) {
        INFO(std::string(simd->name), ": ", count, " into ", size);
        std::vector<BeamKey> keys(size + count + keys_per_batch);
        std::vector<BeamKey> unsorted_keys(count + simd_padding_items);
        std::generate(keys.begin(), keys.end(), std::ref(random));
        std::generate(unsorted_keys.begin(), unsorted_keys.end(), std::ref(random));
        unsorted_keys[count / 2] = unsorted_keys[0];
        std::sort(keys.data(), keys.data() + size);
        const std::set<BeamKey> distinct_keys(unsorted_keys.data(), unsorted_keys.data() + count);

        std::vector<BeamKey> new_keys(unsorted_keys.size());
        simd->sort_keys(unsorted_keys.data(), count, new_keys.data());
        const BeamKey* const end = std::remove(new_keys.data(), new_keys.data() + count, 0);
        REQUIRE(std::equal(distinct_keys.begin(), distinct_keys.end(),
                           std::as_const(new_keys).data(), end));

        std::vector<BeamKey> expected(size + distinct_keys.size());
        std::merge(keys.data(), keys.data() + size, distinct_keys.begin(), distinct_keys.end(),
                   expected.begin());
        std::vector<std::size_t> positions;
        for (std::size_t i = 0; i < expected.size(); ++i) {
          if (distinct_keys.contains(expected[i])) positions.push_back(i);
        }
        simd->merge_keys(keys.data(), size, new_keys.data(), positions.data(), positions.size());
        CHECK(std::equal(expected.begin(), expected.end(), keys.begin()));

        std::uint64_t expected_low_bits = 0;
        for (std::size_t i = keys_per_batch; i-- > 0;)
          expected_low_bits = 2 * expected_low_bits + keys[i] % 2;
        CHECK(simd->gather_low_bits(keys.data()) == expected_low_bits);
      }
    }
  }
}

TEST_CASE("int8 kernels agree with scalar code, including at extreme levels") {
  for_each_kernel_and_dim([](const Kernels& simd, std::size_t n) {
    const Vectors vectors = make_gaussian_vectors(2, n, 4);
    std::vector<std::int8_t> row(n);
    std::vector<std::int16_t> query(n);
    const int sum = simd.round_to_int8(vectors[0].data(), 16, row.data(), n);
    simd.round_to_int16(vectors[1].data(), 256, query.data(), n);
    std::vector<float> expanded(n);
    simd.expand_int8(row.data(), 2, vectors[1].data(), expanded.data(), n);
    std::int64_t product = 0;
    std::size_t mismatch_count = 0;
    for (std::size_t i = 0; i < n; ++i) {
      product += std::lrint(vectors[0][i] * 16) * std::lrint(vectors[1][i] * 256);
      mismatch_count += expanded[i] != vectors[1][i] + 2 * std::rint(vectors[0][i] * 16) ? 1 : 0;
    }
    CHECK(mismatch_count == 0);
    CHECK(sum == std::accumulate(row.begin(), row.end(), 0));
    CHECK(simd.dot_int8(query.data(), row.data(), n) == product);

    row.assign(n, -127);
    query.assign(n, max_rescore_level);
    CHECK(simd.dot_int8(query.data(), row.data(), n) == std::ssize(row) * -127 * max_rescore_level);
    const std::vector<std::int8_t> max_levels(n, max_code_level);
    const std::vector<std::int8_t> min_levels(n, -max_code_level);
    std::array<const std::int8_t*, 8> levels{};
    levels.fill(max_levels.data());
    levels[6] = min_levels.data();
    std::array<float, 8> products{};
    row.assign(n, 127);
    simd.dot_eight_queries(levels.data(), row.data(), n, products.data());
    const auto max_sum = static_cast<float>(255 * n * max_code_level);
    CHECK(products ==
          std::array{max_sum, max_sum, max_sum, max_sum, max_sum, max_sum, -max_sum, max_sum});
    CHECK(simd.compute_row_checksum(vectors[0].data(), 4 * n) ==
          static_cast<std::uint32_t>(compute_checksum(to_bytes(vectors[0]))));
  });
}

TEST_CASE("4-bit and 2-bit kernels agree with scalar code, including at extreme levels") {
  for_each_kernel_and_dim([](const Kernels& simd, std::size_t n) {
    for (const unsigned bits : {4U, 2U}) {
      for (const bool is_extreme : {false, true}) {
        const int max_level = (1 << bits) - 1;
        Vectors vectors = make_gaussian_vectors(2, n, 5);
        std::vector<std::int8_t> expected(n);
        std::vector<std::int16_t> query(n);
        std::int64_t product = 0;
        for (std::size_t i = 0; i < n; ++i) {
          vectors[0][i] = is_extreme ? -100 : std::round(vectors[0][i] * 64) / 64;
          const int odd_level = 2 * static_cast<int>(std::floor(vectors[0][i] * 4)) + 1;
          expected[i] = static_cast<std::int8_t>(std::clamp(odd_level, -max_level, max_level));
          query[i] =
              static_cast<std::int16_t>(is_extreme ? max_rescore_level : vectors[1][i] * 300);
          product += query[i] * expected[i];
        }
        std::vector<std::int8_t> levels(n);
        std::vector<std::int8_t> unpacked(n);
        std::vector<std::byte> packed(n * bits / 8);
        simd.round_to_odd(vectors[0].data(), 8, bits, levels.data(), n);
        simd.pack_levels(levels.data(), bits, packed.data(), n);
        get_supported_kernels()[0]->unpack_levels(packed.data(), bits, unpacked.data(), n);
        CHECK(levels == expected);
        CHECK(unpacked == expected);
        CHECK(simd.dot_packed(query.data(), packed.data(), bits, n) == product);
      }
    }
  });
}

TEST_CASE("encode_fp16 and decode_fp16 follow IEEE 754") {
  const std::vector<float> values{1,    -2,       65'504, 0x1p-24F,     0.333333F, 2049,
                                  2051, 0x1p-26F, -0.0F,  0x1.ff8p-15F, 0.1F};
  const std::vector<std::uint16_t> halves{0x3c00, 0xc000, 0x7bff, 0x0001, 0x3555, 0x6800,
                                          0x6802, 0x0000, 0x8000, 0x03ff, 0x2e66};
  for (const Kernels* simd : get_supported_kernels()) {
    std::vector<std::uint16_t> packed(values.size());
    simd->encode_fp16(values.data(), reinterpret_cast<std::byte*>(packed.data()), values.size());
    CHECK(packed == halves);
    std::vector<float> decoded_values(values.size());
    simd->decode_fp16(to_bytes(halves).data(), decoded_values.data(), decoded_values.size());
    CHECK(decoded_values == std::vector<float>{1, -2, 65'504, 0x1p-24F, 0x1.554p-2F, 2048, 2052, 0,
                                               -0.0F, 0x1.ff8p-15F, 0x1.998p-4F});
    CHECK(simd->find_max_magnitude(values.data(), 2) == 2);
  }
}

}  // namespace
}  // namespace bitsieve::test
