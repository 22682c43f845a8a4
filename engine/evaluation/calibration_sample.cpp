#include "engine/evaluation/calibration_sample.hpp"

#include <algorithm>
#include <cmath>
#include <random>
#include <ranges>

#include "engine/query/query_progress.hpp"

namespace bitsieve {
namespace {

constexpr std::size_t max_sample_queries = 1000;
constexpr std::size_t min_sample_queries = 300;
constexpr std::size_t rows_per_sample_query = 50;
/// The recall target of the scan that computes the ground truth.
constexpr double ground_truth_recall = 0.999;
/// The number of queries that share one scan.
constexpr std::size_t exact_batch_size = 50;
constexpr std::size_t code_scan_batch_size = 16;
/// A stored row often has near-duplicates, such as copies or other chunks of its document, that are
/// much closer to it than any row is to a real query. They are easy to find, so they do not count
/// toward recall.
constexpr std::size_t max_near_duplicates = 16;
/// The squared distance of a near-duplicate is less than this fraction of that of the nearest other
/// row.
constexpr double near_duplicate_ratio = 0.4;
/// A sample query is in a cluster of duplicates if its `duplicate_radius` is less than this
/// fraction of the sample's upper quartile.
constexpr double duplicate_cluster_ratio = 1e-3;

}  // namespace

CalibrationSample::CalibrationSample(const Snapshot& snapshot,
                                     const std::set<std::size_t>& k_values, ThreadPool& pool,
                                     const std::function<void()>& check_cancelled)
    : snapshot_(snapshot), all_rows_(*snapshot.rows) {
  select_queries();
  for (const std::size_t k : k_values) {
    for (SampleQuery& sample_query : std::span(sample_queries_).first(get_queries_for_k(k).size()))
      sample_query.query.k = k + max_near_duplicates;
  }
  const std::size_t batch_size = snapshot.rows->get_settings().is_partially_indexed()
                                     ? exact_batch_size
                                     : code_scan_batch_size;
  QueryProgress progress("calibrating", sample_queries_.size());
  const std::size_t task_count = (sample_queries_.size() + batch_size - 1) / batch_size;
  std::vector<std::vector<Searcher>> searchers(pool.size());
  progress.run_tasks(pool, task_count, batch_size, [&](std::size_t task, std::size_t thread) {
    check_cancelled();
    searchers[thread].resize(batch_size);
    compute_ground_truth(
        std::span(sample_queries_).subspan(task * batch_size) | std::views::take(batch_size),
        searchers[thread]);
  });
  mark_duplicate_clusters();
}

void CalibrationSample::select_queries() {
  const RowTable& rows = *snapshot_.rows;
  const auto& tuning = snapshot_.vector_index.calibration->tuning;
  const std::size_t max_count =
      rows.get_settings().is_partially_indexed() ? min_sample_queries : max_sample_queries;
  const std::size_t count =
      std::clamp(rows.size() / rows_per_sample_query, min_sample_queries, max_count);
  const auto locations = rows.sample_rows(tuning ? 0 : count, rows.counters.change_count);
  vectors_ = tuning ? tuning->queries : rows.read_vectors(locations);
  const std::size_t dim = rows.get_settings().dim;
  for (std::size_t i = 0; i < vectors_.size() / dim; ++i) {
    sample_queries_.push_back(
        {{.vector = std::span(vectors_).subspan(i * dim, dim),
          .excluded_row = tuning ? invalid_row_id : rows.get_row_id(locations[i])}});
  }
  std::shuffle(sample_queries_.begin(), sample_queries_.end(),
               std::mt19937_64(rows.counters.change_count));
}

std::span<const CalibrationSample::SampleQuery> CalibrationSample::get_queries_for_k(
    std::size_t k) const {
  const std::size_t query_count = k < 10 ? sample_queries_.size()
                                  : k < 100
                                      ? std::max(sample_queries_.size() / 2, min_sample_queries)
                                      : min_sample_queries / 3;
  return std::span(sample_queries_).first(std::min(query_count, sample_queries_.size()));
}

void CalibrationSample::compute_ground_truth(std::span<SampleQuery> batch,
                                             std::span<Searcher> searchers) const {
  // Codes that omit dimensions cannot find the ground truth, so it then comes from the originals.
  const bool is_exact = snapshot_.rows->get_settings().is_partially_indexed();
  std::vector<Query> inclusive_queries;
  for (const SampleQuery& sample_query : batch) {
    inclusive_queries.push_back({.vector = sample_query.query.vector,
                                 .k = sample_query.query.k + 1,
                                 .recall = ground_truth_recall,
                                 .plan = is_exact ? Plan::exact : Plan::scan});
  }
  Searcher::scan_together(snapshot_, all_rows_, inclusive_queries, searchers);
  for (std::size_t i = 0; i < batch.size(); ++i) {
    std::vector<Match> neighbours;
    for (const Match& match : searchers[i].finish()) {
      if (snapshot_.rows->get_row_id(match.location) != batch[i].query.excluded_row)
        neighbours.push_back(match);
    }
    set_ground_truth(batch[i], neighbours);
    if (is_exact) measure_distortion(batch[i], neighbours);
  }
}

void CalibrationSample::set_ground_truth(SampleQuery& sample_query,
                                         std::span<const Match> neighbours) const {
  for (const Match& match : neighbours) sample_query.ground_truth.push_back(match.score);
  if (sample_query.query.excluded_row != invalid_row_id)
    count_near_duplicates(sample_query, neighbours);
}

void CalibrationSample::count_near_duplicates(SampleQuery& sample_query,
                                              std::span<const Match> neighbours) const {
  std::vector<float> buffer;
  const bool is_cosine = snapshot_.vector_index.codebook->get_metric() == Metric::cosine;
  for (std::size_t rank = 0; rank <= max_near_duplicates; ++rank) {
    const float* row = snapshot_.rows->read_vector(neighbours[rank].location, buffer).data();
    const double distance =
        is_cosine ? 1 - neighbours[rank].score
                  : std::pow(compute_exact_score(Metric::l2, sample_query.query.vector, 1, row), 2);
    if (sample_query.duplicate_radius < near_duplicate_ratio * distance)
      sample_query.near_duplicate_count = rank;
    sample_query.duplicate_radius = std::max(sample_query.duplicate_radius, distance);
  }
}

void CalibrationSample::measure_distortion(SampleQuery& sample_query,
                                           std::span<const Match> neighbours) const {
  const Codebook& codebook = *snapshot_.vector_index.codebook;
  const std::span<const float> query_vector = sample_query.query.vector;
  const double query_norm =
      std::sqrt(compute_exact_score(Metric::dot, query_vector, 1, query_vector.data()));
  std::vector<float> projected_query(codebook.get_padded_dim());
  std::vector<float> projected_neighbour(projected_query.size());
  std::vector<float> buffer;
  codebook.project(query_vector, projected_query.data());
  PollCounter counter;
  for (const Match& match : neighbours) {
    counter.tick();
    const auto neighbour_vector = snapshot_.rows->read_vector(match.location, buffer);
    codebook.project(neighbour_vector, projected_neighbour.data());
    const double true_distance =
        codebook.get_metric() == Metric::l2
            ? std::pow(match.score * codebook.get_scale(), 2)
            : 2 - 2 * compute_exact_score(Metric::cosine, query_vector, query_norm,
                                          neighbour_vector.data());
    if (!(true_distance > 1e-9)) continue;  // A duplicate, or a zero vector under dot.
    sample_query.max_distortion =
        std::max(sample_query.max_distortion,
                 get_kernels().compute_squared_distance(
                     projected_query.data(), projected_neighbour.data(), projected_query.size()) /
                     true_distance);
  }
}

// The 97th percentile suffices: in the remaining queries, few neighbours both exceed that
// distortion and are near the distance limit.
float CalibrationSample::compute_max_distortion() const {
  constexpr std::size_t min_distortion_samples = 10;
  std::vector<double> distortions;
  for (const SampleQuery& sample_query : sample_queries_) {
    if (sample_query.max_distortion > 0) distortions.push_back(sample_query.max_distortion);
  }
  if (distortions.size() < min_distortion_samples) return std::numeric_limits<float>::infinity();
  std::sort(distortions.begin(), distortions.end());
  return static_cast<float>(std::max(1e-3, 1.02 * distortions[distortions.size() * 97 / 100]));
}

void CalibrationSample::mark_duplicate_clusters() {
  std::vector<double> radii;
  for (const SampleQuery& sample_query : sample_queries_)
    radii.push_back(sample_query.duplicate_radius);
  std::sort(radii.begin(), radii.end());
  const double upper_quartile = radii[radii.size() * 3 / 4];
  for (SampleQuery& sample_query : sample_queries_)
    sample_query.is_in_duplicate_cluster =
        sample_query.duplicate_radius < duplicate_cluster_ratio * upper_quartile;
}

}  // namespace bitsieve
