#pragma once

#include <mutex>
#include <vector>

#include "bitsieve/hits.hpp"
#include "engine/snapshot/snapshot.hpp"

namespace bitsieve {

/// The query vectors of a recall measurement.
struct QuerySample {
  /// Uses `queries`, or a sample of the stored rows if `queries` is empty.
  static QuerySample from_queries_or_rows(const RowTable& rows, std::span<const float> queries);
  static QuerySample from_rows(const RowTable& rows, std::span<const Location> locations);

  /// The number of stored rows that are sampled if no queries are supplied.
  static constexpr std::size_t default_query_count = 200;

  std::size_t size() const { return vectors.size() / dim; }
  std::span<const float> operator[](std::size_t index) const {
    return std::span(vectors).subspan(index * dim, dim);
  }
  /// Returns the row id in `rows` of the query at `index`, or `invalid_row_id` if it is not a
  /// stored row.
  RowId get_excluded_row(std::size_t index, const RowTable& rows) const;

  std::size_t dim;
  std::vector<float> vectors;
  /// The ids of the queries if they are stored rows, or else empty. Each such row is excluded from
  /// its own search.
  std::vector<Id> ids{};
};

/// The exact nearest neighbours of each query, best first.
using GroundTruth = std::vector<std::vector<Hit>>;

/// Finds `max(options.k, 10)` neighbours per query. Only `options.k` and `options.where` are used.
GroundTruth compute_ground_truth(const Snapshot& snapshot, const QuerySample& query_sample,
                                 const SearchOptions& options, std::size_t thread_count);

/// Caches the most recent ground truth in memory, and optionally every one in a directory.
class GroundTruthCache {
 public:
  struct Lookup {
    std::shared_ptr<const GroundTruth> ground_truth;
    bool was_cached;
  };

  Lookup get_or_compute(const Snapshot& snapshot, const QuerySample& query_sample,
                        const SearchOptions& options, std::size_t thread_count,
                        const std::optional<Path>& directory);

 private:
  std::mutex mutex_;
  std::uint64_t last_key_ = 0;
  std::shared_ptr<const GroundTruth> last_ground_truth_;
};

}  // namespace bitsieve
