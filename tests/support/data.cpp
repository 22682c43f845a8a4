#include "tests/support/data.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <set>

#include "engine/api/handle.hpp"

namespace bitsieve::test {

namespace fs = std::filesystem;

Path TemporaryDirectory::choose_parent_directory() {
  constexpr std::uintmax_t required_bytes = 1 << 30;
  std::error_code error;
  const bool has_tmpfs_space = fs::space("/dev/shm", error).available > required_bytes && !error;
  return has_tmpfs_space ? "/dev/shm" : fs::temp_directory_path();
}

TemporaryDirectory::TemporaryDirectory(const Path& parent) {
  std::string name = parent / "bitsieve-test-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot create " + name);
  path_ = fs::canonical(name);
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string read_file(const Path& path) {
  std::string bytes(fs::file_size(path), '\0');
  std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
  return bytes;
}

void write_file(const Path& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary).write(bytes.data(), std::ssize(bytes));
}

std::map<std::string, std::string> read_directory(const Path& directory) {
  std::map<std::string, std::string> files;
  for (const auto& entry : fs::directory_iterator(directory)) {
    files[entry.path().filename()] = read_file(entry.path());
  }
  return files;
}

void write_directory(const Path& directory, const std::map<std::string, std::string>& files) {
  fs::remove_all(directory);
  fs::create_directory(directory);
  for (const auto& [name, bytes] : files) write_file(directory / name, bytes);
}

Vectors make_gaussian_vectors(std::size_t rows, std::size_t dim, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::normal_distribution<float> normal;
  Vectors vectors{dim, std::vector<float>(rows * dim)};
  for (float& value : vectors.values) value = normal(random);
  return vectors;
}

Vectors make_embedding_vectors(std::size_t rows, std::size_t dim, std::uint64_t seed) {
  constexpr std::size_t factor_count = 16;
  const Vectors basis = make_gaussian_vectors(factor_count, dim, 99);
  const Vectors weights = make_gaussian_vectors(rows, factor_count, seed + 1000);
  Vectors vectors = make_gaussian_vectors(rows, dim, seed);
  for (std::size_t row = 0; row < rows; ++row) {
    float* output = vectors[row].data();
    for (std::size_t factor = 0; factor < factor_count; ++factor) {
      const float weight = weights[row][factor];
      const float* direction = basis[factor].data();
      for (std::size_t i = 0; i < dim; ++i) output[i] += weight * direction[i];
    }
  }
  return vectors;
}

Database open_deterministic(const Path& path, OpenOptions options) {
  options.threads = 1;
  return Database(
      std::make_unique<Handle>(path, options, Environment{.has_background_threads = false}));
}

std::vector<Id> make_id_range(std::size_t first, std::size_t count) {
  std::vector<Id> ids;
  for (std::size_t i = 0; i < count; ++i) ids.emplace_back(static_cast<std::int64_t>(first + i));
  return ids;
}

void add_rows(Database& db, const Vectors& vectors, std::size_t first_id) {
  for (std::size_t first = 0; first < vectors.size(); first += 1000) {
    const std::size_t count = std::min<std::size_t>(1000, vectors.size() - first);
    db.upsert({make_id_range(first_id + first, count), vectors.get_rows(first, count)});
  }
}

double compute_reference_score(Metric metric, std::span<const float> a, std::span<const float> b) {
  double product = 0;
  double a_squared = 0;
  double b_squared = 0;
  double distance = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const double x = a[i];
    const double y = b[i];
    product += x * y;
    a_squared += x * x;
    b_squared += y * y;
    distance += (x - y) * (x - y);
  }
  if (metric == Metric::l2) return std::sqrt(distance);
  return metric == Metric::dot ? product : product / std::sqrt(a_squared) / std::sqrt(b_squared);
}

std::vector<double> compute_reference_scores(Metric metric, const Vectors& base,
                                             std::span<const float> query,
                                             const std::function<bool(std::size_t)>& is_included) {
  std::vector<double> scores;
  for (std::size_t row = 0; row < base.size(); ++row) {
    if (!is_included || is_included(row))
      scores.push_back(compute_reference_score(metric, query, base[row]));
  }
  std::sort(scores.begin(), scores.end());
  if (metric != Metric::l2) std::reverse(scores.begin(), scores.end());
  return scores;
}

double compute_recall(const Hits& hits, std::size_t k, Metric metric, const Vectors& base,
                      std::span<const float> query, std::span<const double> best_scores) {
  const auto check_condition = [](bool condition, const char* message) {
    if (!condition) throw std::logic_error(message);
  };
  const std::size_t expected_count = std::min(k, best_scores.size());
  check_condition(hits.size() == expected_count, "the number of hits is not min(k, rows)");
  if (expected_count == 0) return 1;
  const double sign = metric == Metric::l2 ? -1 : 1;
  std::set<Id> distinct_ids;
  std::size_t correct_count = 0;
  for (std::size_t rank = 0; rank < expected_count; ++rank) {
    const double score =
        compute_reference_score(metric, query, base[std::get<std::int64_t>(hits[rank].id)]);
    const double tolerance = 1e-9 * std::abs(score) + (metric == Metric::cosine ? 1e-12 : 0);
    check_condition(std::abs(hits[rank].score - score) <= tolerance,
                    "a score differs from the reference score");
    check_condition(distinct_ids.insert(hits[rank].id).second, "an id occurs twice");
    check_condition(rank == 0 || sign * hits[rank - 1].score >= sign * hits[rank].score,
                    "hits are out of order");
    correct_count += sign * score + tolerance >= sign * best_scores[expected_count - 1] ? 1 : 0;
  }
  return static_cast<double>(correct_count) / static_cast<double>(expected_count);
}

double compute_mean_recall(const Database& db, const Vectors& base, const Vectors& queries,
                           const SearchOptions& options,
                           const std::function<bool(std::size_t)>& is_included) {
  const Metric metric = db.stats().metric;
  double sum = 0;
  for (std::size_t i = 0; i < queries.size(); ++i) {
    const Hits hits = db.search(queries[i], options);
    for (const Hit& hit : hits) {
      if (is_included && !is_included(std::get<std::int64_t>(hit.id)))
        throw std::logic_error("a hit is a row that is_included rejects");
    }
    sum += compute_recall(hits, options.k, metric, base, queries[i],
                          compute_reference_scores(metric, base, queries[i], is_included));
  }
  return sum / static_cast<double>(queries.size());
}

std::string capture_error_text(const std::function<void()>& call) {
  constexpr std::array names{"invalid_argument", "not_found",    "locked",
                             "corruption",       "io_error",     "unsupported_version",
                             "cancelled",        "stale_handle", "internal_error"};
  try {
    call();
  } catch (const Error& error) {
    return std::string(names.at(static_cast<std::size_t>(error.code()))) + ": " + error.what();
  }
  return "no error";
}

}  // namespace bitsieve::test
