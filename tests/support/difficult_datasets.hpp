#pragma once

#include <cmath>

#include "tests/support/data.hpp"

/// Data distributions on which vector indexes are known to lose recall.
namespace bitsieve::test {

struct DifficultDataset {
  std::string name;
  Metric metric;
  /// Generates rows. Another seed generates queries from the same distribution.
  std::function<Vectors(std::size_t rows, std::uint64_t seed)> make;
};

inline DifficultDataset make_transformed_data(
    std::string name, Metric metric, std::size_t dim,
    const std::function<void(std::span<float>, double row_fraction, std::mt19937_64&)>& transform) {
  return {std::move(name), metric, [=](std::size_t rows, std::uint64_t seed) {
            Vectors vectors = make_embedding_vectors(rows, dim, seed);
            std::mt19937_64 random(seed);
            for (std::size_t row = 0; row < rows; ++row) {
              transform(vectors[row], static_cast<double>(row) / static_cast<double>(rows), random);
            }
            return vectors;
          }};
}

inline DifficultDataset make_plain_data(std::size_t dim, Metric metric = Metric::cosine) {
  return make_transformed_data(std::to_string(dim) + " dimensions", metric, dim,
                               [](auto, double, auto&) {});
}

inline DifficultDataset make_sequential_clusters(std::size_t topic_count, Metric metric) {
  const Vectors centres = make_gaussian_vectors(topic_count, 64, 77);
  return make_transformed_data(
      std::to_string(topic_count) + " tight clusters in sequence", metric, 64,
      [=](std::span<float> row, double row_fraction, auto&) {
        const auto centre =
            centres[static_cast<std::size_t>(row_fraction * static_cast<double>(topic_count))];
        for (std::size_t i = 0; i < row.size(); ++i) row[i] += 200 * centre[i];
      });
}

inline std::vector<DifficultDataset> list_difficult_datasets() {
  return {
      make_sequential_clusters(10, Metric::cosine),
      make_sequential_clusters(400, Metric::l2),
      make_transformed_data("a narrow cone", Metric::cosine, 96,
                            [](std::span<float> row, double, auto&) {
                              for (float& value : row) value += 10;
                            }),
      make_transformed_data("non-negative", Metric::l2, 64,
                            [](std::span<float> row, double, auto&) {
                              for (float& value : row)
                                value = std::round(std::max(0.0F, 30 * value));
                            }),
      make_transformed_data("one huge coordinate", Metric::l2, 64,
                            [](std::span<float> row, double, auto&) { row[5] *= 1000; }),
      make_transformed_data("sparse", Metric::cosine, 200,
                            [](std::span<float> row, double, auto& random) {
                              std::fill(row.begin(), row.end(), 0.0F);
                              for (int i = 0; i < 6; ++i)
                                row[random() % row.size()] =
                                    static_cast<float>(1 + random() % 1000);
                            }),
      make_transformed_data("norms over two orders of magnitude", Metric::dot, 64,
                            [](std::span<float> row, double, auto& random) {
                              const float norm =
                                  std::pow(100.0F, std::uniform_real_distribution<float>()(random));
                              for (float& value : row) value *= norm;
                            }),
      make_transformed_data("far from the origin", Metric::l2, 64,
                            [](std::span<float> row, double, auto&) {
                              for (float& value : row) value += 10'000;
                            }),
      {"pure noise", Metric::cosine,
       [](std::size_t rows, std::uint64_t seed) { return make_gaussian_vectors(rows, 100, seed); }},
      make_plain_data(2),
      make_plain_data(2, Metric::l2),
      make_plain_data(6, Metric::dot),
      make_plain_data(25),
  };
}

}  // namespace bitsieve::test
