#pragma once

#include "engine/query/rescorer.hpp"
#include "engine/query/selected_codes.hpp"

namespace bitsieve {

/// Computes lower bounds of distances from binary codes, and passes the rows that they do not
/// exclude to a `Rescorer`, nearest first. Buffers are reused between queries.
class CodeScanner {
 public:
  /// `rescorer` must be started, and the arguments must outlive the search. `margin` is the width
  /// of the bounds in standard deviations. `excluded_row` is treated as absent.
  void start(Rescorer& rescorer, float margin, RowId excluded_row, StageStats& stats);

  /// Rescores the best of `list`, which is ordered by estimated distance.
  void scan_ordered_codes(const CodeList& list);

  /// Rescores the best of all rows of `selection` for each of `scanners`, which share the work of
  /// locating and loading the codes.
  static void scan_selection(std::span<CodeScanner* const> scanners, const VectorIndex& index,
                             const Selection& selection);
  /// Rescores the best of the rows that have no node.
  void scan_unlinked_rows(const SelectedCodes& selected_codes);

 private:
  /// Sets the estimator's margin to that which the error model requires.
  void update_margin();
  /// Makes pending candidates of the rows whose distance is in `range`, unless the distance limit
  /// excludes them. `get_code(i)` and `get_row_id(i)` describe the row of `distances[i]`, which was
  /// estimated since the last `update_margin`. A row id of `invalid_row_id` omits the row.
  template <typename GetCode, typename GetRowId>
  void add_candidates(std::span<const float> distances, Interval range, GetCode get_code,
                      GetRowId get_row_id);
  /// Like `add_candidates`, and rescores the pending candidates if that lowers the limit enough.
  template <typename GetCode, typename GetRowId>
  void scan_batch(std::span<const float> distances, GetCode get_code, GetRowId get_row_id);
  std::span<const float> estimate_list(const CodeList& list);
  void scan_list(const CodeList& list);
  /// Scores every node in order, and considers those that `filter` accepts.
  static void scan_graph(std::span<CodeScanner* const> scanners, const VectorIndex& index,
                         const NodeFilter& filter);
  void rescore_candidates();

  Rescorer* rescorer_ = nullptr;
  StageStats* stats_ = nullptr;
  RowId excluded_row_ = invalid_row_id;
  CodeErrorModel error_model_;
  /// The estimator's margin, in nominal deviations.
  float estimator_margin_ = 0;

  std::vector<RowCandidate> candidates_;
  std::vector<float> distances_;
  CodeList list_;
  PartitionFinder partition_finder_;
};

}  // namespace bitsieve
