// An application that uses Bitsieve beside its own, incompatible copy of hnswlib.

#include <hnswlib/hnswlib.h>

#include <bitsieve/database.hpp>
#include <cstdint>
#include <print>
#include <random>
#include <span>
#include <vector>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  constexpr std::size_t dim = 16;
  constexpr std::size_t row_count = 5'000;  // Enough for a graph with upper layers.
  constexpr std::size_t query_row = 42;
  std::mt19937 generator(1);
  std::normal_distribution<float> distribution;
  std::vector<float> vectors(row_count * dim);
  for (float& value : vectors) value = distribution(generator);
  const std::span<const float> query(&vectors[query_row * dim], dim);

  hnswlib::L2Space space(dim);
  hnswlib::HierarchicalNSW<float> index(&space, 100);
  for (std::size_t row = 0; row < 100; ++row) index.addPoint(&vectors[row * dim], row);
  std::println("hnswlib {}", index.searchKnn(query.data(), 1).top().second);

  auto db = bitsieve::Database::open(argv[1], {.dim = dim});
  bitsieve::Batch batch;
  for (std::size_t row = 0; row < row_count; ++row) {
    batch.ids.emplace_back(static_cast<std::int64_t>(row));
    batch.documents.emplace_back(std::to_string(row));
  }
  batch.vectors = vectors;
  db.upsert(batch);
  db.compact();
  std::println("bitsieve {}", db.search(query, {.k = 1}).document(0).value_or(""));
  db.close();
}
