#include "engine/quantize/estimator.hpp"

#include <doctest/doctest.h>

#include <cmath>

#include "engine/quantize/centroid_fitter.hpp"
#include "engine/quantize/int8_prefilter.hpp"
#include "engine/quantize/scale.hpp"
#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

TEST_CASE("Estimator is unbiased, and its bounds hold at their stated confidence") {
  constexpr std::size_t row_count = 500;
  for (const Metric metric : {Metric::cosine, Metric::dot, Metric::l2}) {
    for (const auto& shape : {std::pair{6U, Rescore::int8},
                              {384, Rescore::int8},
                              {6, Rescore::int2},
                              {384, Rescore::int4},
                              {1100, Rescore::int2}}) {
      const Encoding encoding{
          .dim = shape.first, .index_dim = shape.first, .metric = metric, .rescore = shape.second};
      const std::size_t dim = encoding.dim;
      INFO(to_string(metric), " at ", dim, " in ", to_string(encoding.rescore));
      const Vectors base = make_embedding_vectors(row_count, dim, 1);
      const Vectors queries = make_embedding_vectors(20, dim, 2);
      Codebook codebook(encoding);
      codebook.set_scale(choose_scale(encoding, base.values));
      CentroidFitter fitter(codebook);
      std::vector<const float*> vectors(row_count);
      for (std::size_t row = 0; row < row_count; ++row) vectors[row] = base[row].data();
      const auto projected =
          fitter.assign_centroids(vectors, std::vector<std::uint32_t>(row_count));

      Encoder encoder(codebook);
      Estimator estimator;
      std::vector<std::byte> code(CodeLayout(encoding).bytes);
      std::vector<std::byte> values(encoding.get_rescore_bytes());
      double overestimate_count = 0;
      double margin_violation_count = 0;
      double confidence_violation_count = 0;
      int worst_case_violation_count = 0;
      for (std::size_t row = 0; row < row_count; ++row) {
        const RescoreVector rescore_vector =
            encoder.encode(projected[row].projected, projected[row].norm, projected[row].centroid,
                           code.data(), values.data());
        for (std::size_t i = 0; i < queries.size(); ++i) {
          estimator.set_query(codebook, queries[i]);
          const double ground_truth =
              estimator.to_distance(compute_reference_score(metric, queries[i], base[row]));
          const std::byte* code_pointer = code.data();
          float estimate = 0;
          estimator.estimate_distances(&code_pointer, 1, 1, &estimate);
          overestimate_count += estimate > ground_truth ? 1 : 0;
          std::array<Estimator*, Int8Prefilter::query_count> estimators{};
          std::array<float, Int8Prefilter::query_count> limits{};
          estimators.fill(&estimator);
          limits.fill(static_cast<float>(ground_truth));
          limits[3] = -1e9F;
          if (encoding.rescore == Rescore::int8 &&
              Int8Prefilter(estimators)
                      .compute_pass_mask({rescore_vector, values.size()}, limits) != 0b1111'0111) {
            ++worst_case_violation_count;
          }
          const Interval confidence_bounds = estimator.bound_rescore_distance(rescore_vector, 2);
          confidence_violation_count +=
              ground_truth < confidence_bounds.lower || ground_truth > confidence_bounds.upper ? 1
                                                                                               : 0;
          estimator.set_error_margin(2);
          estimator.estimate_distances(&code_pointer, 1, 1, &estimate);
          margin_violation_count += estimate > ground_truth ? 1 : 0;
          const Interval worst_case_bounds =
              estimator.bound_rescore_distance(rescore_vector, INFINITY);
          worst_case_violation_count +=
              ground_truth < worst_case_bounds.lower || ground_truth > worst_case_bounds.upper ? 1
                                                                                               : 0;
        }
      }
      const auto pair_count = static_cast<double>(row_count * queries.size());
      CHECK(overestimate_count / pair_count == doctest::Approx(0.5).epsilon(0.1));
      CHECK(margin_violation_count / pair_count < 0.04);  // A normal distribution gives 0.023.
      // A normal distribution's two tails give 0.046.
      CHECK(confidence_violation_count / pair_count < 0.06);
      CHECK(worst_case_violation_count == 0);
    }
  }
}

}  // namespace
}  // namespace bitsieve::test
