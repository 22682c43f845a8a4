#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/query/code_scanner.hpp"
#include "engine/snapshot/snapshot.hpp"

namespace bitsieve {

struct Query {
  std::span<const float> vector;
  std::size_t k = 10;
  double recall = 0.98;
  /// The beam width of the graph search, or 0 to use the calibration.
  std::size_t ef = 0;
  /// If set, overrides the planner with `Plan::scan` or `Plan::exact`.
  std::optional<Plan> plan{};
  /// Excludes rows whose score is worse than this.
  std::optional<double> threshold{};
  /// A row to treat as absent.
  RowId excluded_row = invalid_row_id;
};

/// The pipeline of every query: it chooses a plan, finds candidates and rescores them.
class Searcher {
 public:
  /// Returns this thread's searcher, which reuses its buffers between queries. A Monitor's callback
  /// gets a different instance from the query that it interrupts.
  static Searcher& get_thread_instance();

  /// Returns the best rows of `selection`, best first. The result, like that of `get_stats`, is
  /// valid until the next call.
  std::span<const Match> run(const Snapshot& snapshot, const Selection& selection,
                             const Query& query);

  /// Returns whether the planner would choose a graph search if `query` set neither `ef` nor
  /// `plan`.
  static bool prefers_graph_search(const Snapshot& snapshot, const Selection& selection,
                                   const Query& query);

  /// Scans `selection` once for all `queries`, each with that element of `searchers`, whose
  /// `finish` then returns its result. The queries must have one `plan`; if it is exact, they must
  /// exclude no row.
  static void scan_together(const Snapshot& snapshot, const Selection& selection,
                            std::span<const Query> queries, std::span<Searcher> searchers);
  /// Prepares the rescorer for `query`, without adding any row. Returns null if it needs no rows.
  Rescorer* begin(const Snapshot& snapshot, const Selection& selection, const Query& query);
  std::span<const Match> finish();

  const SearchStats& get_stats() const { return stats_; }
  /// Returns how many of the codes in `get_stats` a graph search scored by scanning partitions.
  std::size_t get_partition_code_count() const { return partition_code_count_; }
  Rescorer& get_rescorer() { return rescorer_; }

 private:
  CodeScanner& start_scan();
  /// Runs a graph search if the planner chooses one. Returns false if the caller must scan instead.
  bool try_graph_search();
  /// Fills `candidates_`. Returns false if a scan must be used instead.
  bool find_candidates(std::size_t ef);
  /// Fills `candidates_`. Returns false if the search exhausted `budget` before it converged.
  bool fill_beam(std::size_t ef, std::size_t budget, bool is_post_filtered);
  /// Returns whether far more of the best candidates are unordered than the calibration assumed.
  bool is_among_unordered_nodes() const;

  const Snapshot* snapshot_ = nullptr;
  const Selection* selection_ = nullptr;
  Query query_;
  /// The number of selected rows, not counting `query_.excluded_row`.
  std::size_t row_count_ = 0;
  SearchStats stats_;
  std::size_t partition_code_count_ = 0;

  Estimator estimator_;
  Beam beam_;
  CodeScanner scanner_;
  Rescorer rescorer_;
  std::vector<Candidate> candidates_;
  CodeList candidate_codes_;
  std::vector<Match> matches_;
};

}  // namespace bitsieve
