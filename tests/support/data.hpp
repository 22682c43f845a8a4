#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "bitsieve/database.hpp"

/// Seeded test data, and reference results that are computed without the engine.
namespace bitsieve::test {

using Path = std::filesystem::path;

/// A new directory that the destructor removes. By default it is in /dev/shm, if that has space.
class TemporaryDirectory {
 public:
  TemporaryDirectory() : TemporaryDirectory(choose_parent_directory()) {}
  explicit TemporaryDirectory(const Path& parent);
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  const Path& get_path() const { return path_; }
  Path operator/(const std::string& name) const { return path_ / name; }

 private:
  static Path choose_parent_directory();

  Path path_;
};

std::string read_file(const Path& path);
void write_file(const Path& path, const std::string& bytes);
/// Returns the contents of each file in `directory`, by name.
std::map<std::string, std::string> read_directory(const Path& directory);
void write_directory(const Path& directory, const std::map<std::string, std::string>& files);

struct Vectors {
  std::size_t dim = 0;
  std::vector<float> values{};

  std::size_t size() const { return values.size() / dim; }
  std::span<float> operator[](std::size_t row) { return std::span(values).subspan(row * dim, dim); }
  std::span<const float> operator[](std::size_t row) const { return get_rows(row, 1); }
  std::span<const float> get_rows(std::size_t first, std::size_t count) const {
    return std::span(values).subspan(first * dim, count * dim);
  }
  void append(std::span<const float> new_values) {
    values.insert(values.end(), new_values.begin(), new_values.end());
  }
};

Vectors make_gaussian_vectors(std::size_t rows, std::size_t dim, std::uint64_t seed);

/// Returns vectors that resemble embeddings: 16 latent factors, the same for every seed, plus
/// noise.
Vectors make_embedding_vectors(std::size_t rows, std::size_t dim, std::uint64_t seed);

/// Opens a database without background threads, so that every run builds the same graph.
Database open_deterministic(const Path& path, OpenOptions options = {});

std::vector<Id> make_id_range(std::size_t first, std::size_t count);

/// Writes row i under the id `first_id + i`, in batches of 1,000.
void add_rows(Database& db, const Vectors& vectors, std::size_t first_id = 0);

double compute_reference_score(Metric metric, std::span<const float> a, std::span<const float> b);

/// Returns the scores of the rows that `is_included` accepts, best first.
std::vector<double> compute_reference_scores(
    Metric metric, const Vectors& base, std::span<const float> query,
    const std::function<bool(std::size_t)>& is_included = {});

/// Returns the fraction of the `k` best rows that `hits` contains. Tied rows are interchangeable.
/// Throws unless there are exactly min(k, rows) hits, distinct, sorted, and with exact scores.
double compute_recall(const Hits& hits, std::size_t k, Metric metric, const Vectors& base,
                      std::span<const float> query, std::span<const double> best_scores);

/// Returns the mean of `compute_recall` over `queries`. Ids are row numbers in `base`.
double compute_mean_recall(const Database& db, const Vectors& base, const Vectors& queries,
                           const SearchOptions& options,
                           const std::function<bool(std::size_t)>& is_included = {});

/// Returns "code: message" for the `Error` that `call` throws, or "no error".
std::string capture_error_text(const std::function<void()>& call);

}  // namespace bitsieve::test
