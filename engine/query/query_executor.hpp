#pragma once

#include <memory>
#include <vector>

#include "bitsieve/cursor.hpp"
#include "engine/query/query_meter.hpp"
#include "engine/query/searcher.hpp"

namespace bitsieve {

/// Executes the queries of one API call against one snapshot and one filter. Every kind of query
/// consists of one or more runs of the Searcher.
class QueryExecutor {
 public:
  /// All arguments except `filter` must outlive the executor.
  QueryExecutor(const Snapshot& snapshot, const Filter& filter, const SearchOptions& options,
                QueryMeter& meter);

  const RowTable& get_rows() const { return *snapshot_.rows; }

  Hits search_nearest(std::span<const float> vector, RowId excluded_row = invalid_row_id) const;
  std::vector<Hits> search_batch(std::span<const float> vectors, std::size_t thread_count) const;
  /// Returns at most `options.k` rows whose score is at least as good as `threshold`.
  Hits search_range(std::span<const float> vector, double threshold) const;

 private:
  Query make_query(std::span<const float> vector, RowId excluded_row) const;
  /// Runs this thread's Searcher, and accumulates its row counts and times in `total_stats`.
  std::span<const Match> run_searcher(const Selection& selection, const Query& query,
                                      SearchStats& total_stats) const;
  /// Answers queries that all scan the selection, exactly or by codes, in one pass over it.
  /// `searchers` is scratch memory that a thread reuses.
  void search_in_one_scan(std::span<const float> vectors, std::span<Hits> results,
                          std::vector<Searcher>& searchers) const;
  /// Records the query in the meter, and converts `matches` to Hits.
  Hits finish_query(std::span<const Match> matches, SearchStats stats,
                    const QueryMeter::StartFaults& start_faults) const;

  const Snapshot& snapshot_;
  const SearchOptions& options_;
  QueryMeter& meter_;
  /// A copy of the filter if `options_.group_by` is set.
  Filter group_filter_;
  StageStats filter_stats_;
  Selection selection_;
};

/// Converts matches to Hits: reads their ids, and attaches their rows' documents and metadata.
class HitsBuilder {
 public:
  static Hits build(const RowTable& rows, std::span<const Match> matches, const SearchStats& stats,
                    const std::optional<std::string>& group_by);
  /// Returns `hits` without access to its texts, so that the result cache never copies them.
  static Hits strip_texts(Hits hits);
  /// Reverses `strip_texts`. `rows` is the table that was searched.
  static Hits attach_texts(Hits hits, const RowTable& rows);
};

Cursor open_cursor(std::shared_ptr<const RowTable> rows, const Filter& filter);

}  // namespace bitsieve
