#include "engine/evaluation/ground_truth.hpp"

#include <algorithm>

#include "engine/base/checksum.hpp"
#include "engine/evaluation/ground_truth_file.hpp"
#include "engine/query/query_executor.hpp"
#include "engine/query/query_progress.hpp"

namespace bitsieve {
namespace {

/// The minimum number of neighbours per query, as NDCG@10 requires.
constexpr std::size_t min_ground_truth_depth = 10;

/// Returns a key that changes with every write. The row versions distinguish copies of a database
/// that have since received different writes.
std::uint64_t compute_cache_key(const RowTable& rows, const QuerySample& query_sample,
                                const SearchOptions& options) {
  std::uint64_t version_hash = 0;
  PollCounter counter(4096);
  rows.for_each_row([&](Location location) {
    counter.tick();
    version_hash += mix_hash(rows.get_version(location));
  });
  ByteWriter key;
  key.write_value(std::array<std::uint64_t, 5>{
      rows.get_settings().database_id, version_hash, rows.counters.change_count,
      std::max(options.k, min_ground_truth_depth), query_sample.ids.size()});
  key.write_array(options.where);
  return compute_checksum(to_bytes(query_sample.vectors), compute_checksum(key.get_bytes()));
}

}  // namespace

QuerySample QuerySample::from_queries_or_rows(const RowTable& rows,
                                              std::span<const float> queries) {
  if (queries.empty()) return from_rows(rows, rows.sample_rows(default_query_count, 0));
  return {rows.get_settings().dim, {queries.begin(), queries.end()}};
}

QuerySample QuerySample::from_rows(const RowTable& rows, std::span<const Location> locations) {
  QuerySample query_sample{rows.get_settings().dim, rows.read_vectors(locations)};
  for (const Location location : locations) query_sample.ids.push_back(rows.read_id(location));
  return query_sample;
}

RowId QuerySample::get_excluded_row(std::size_t index, const RowTable& rows) const {
  const Location location = ids.empty() ? invalid_location : rows.find(ids[index]);
  return location == invalid_location ? invalid_row_id : rows.get_row_id(location);
}

GroundTruth compute_ground_truth(const Snapshot& snapshot, const QuerySample& query_sample,
                                 const SearchOptions& options, std::size_t thread_count) {
  const std::size_t depth = std::clamp(options.k, min_ground_truth_depth, max_row_ids);
  const SearchOptions exact_options{.k = depth + 1, .exact = true};
  QueryMeter unused_meter;
  const QueryExecutor executor(snapshot, Filter::parse(options.where), exact_options, unused_meter);
  GroundTruth ground_truth;
  for (const Hits& hits : executor.search_batch(query_sample.vectors, thread_count)) {
    const Id* query_id =
        query_sample.ids.empty() ? nullptr : &query_sample.ids[ground_truth.size()];
    auto& neighbours = ground_truth.emplace_back();
    for (const Hit& hit : hits) {
      if (neighbours.size() < depth && (query_id == nullptr || hit.id != *query_id))
        neighbours.push_back(hit);
    }
  }
  return ground_truth;
}

GroundTruthCache::Lookup GroundTruthCache::get_or_compute(const Snapshot& snapshot,
                                                          const QuerySample& query_sample,
                                                          const SearchOptions& options,
                                                          std::size_t thread_count,
                                                          const std::optional<Path>& directory) {
  const RowTable& rows = *snapshot.rows;
  std::uint64_t key = 0;
  std::shared_ptr<const GroundTruth> ground_truth;
  {
    const QueryProgress progress("loading exact results", 0);
    key = compute_cache_key(rows, query_sample, options);
    if (auto stored_ground_truth =
            directory ? load_ground_truth(rows, query_sample.size(), key, *directory)
                      : std::nullopt) {
      ground_truth = std::make_shared<GroundTruth>(std::move(*stored_ground_truth));
    }
  }
  const bool is_saved = ground_truth != nullptr;
  if (const std::lock_guard lock(mutex_); !ground_truth && last_key_ == key)
    ground_truth = last_ground_truth_;
  const bool was_cached = ground_truth != nullptr;
  if (!ground_truth)
    ground_truth = std::make_shared<GroundTruth>(
        compute_ground_truth(snapshot, query_sample, options, thread_count));
  if (directory && !is_saved) {
    const QueryProgress progress("saving exact results", 0);
    save_ground_truth(*ground_truth, rows, key, *directory);
  }
  const std::lock_guard lock(mutex_);
  last_key_ = key;
  last_ground_truth_ = ground_truth;
  return {ground_truth, was_cached};
}

}  // namespace bitsieve
