#pragma once

#include <exception>
#include <span>
#include <unordered_map>
#include <vector>

#include "engine/base/progress_phase.hpp"
#include "engine/query/selection.hpp"
#include "engine/write/reencoding.hpp"

namespace bitsieve {

/// One caller's write: a validated batch, ids to remove, or a filter that selects rows to remove.
struct WriteRequest {
  /// An existing graph node that has no row yet.
  struct NodeAssignment {
    RowId row_id;
    std::uint32_t centroid;
  };

  const Batch* batch = nullptr;
  std::span<const Id> removals{};
  const Filter* where = nullptr;
  /// If not empty, a mutable view of the batch's `ids`, which the plan overwrites with newly
  /// allocated ids.
  std::span<Id> allocated_ids{};
  TokenChanges token_changes{};

  /// One version for each row of the batch. If empty, `EpochWriter::write` generates them.
  std::vector<RowVersion> versions{};

  /// Empty, or the graph node of each row of the batch. It may be set only for a pending epoch,
  /// which has a single writing thread, so that such a request is the only one in its plan.
  std::span<const NodeAssignment> node_assignments{};
  /// For rows copied from another epoch or database: the source of `id_kind` and `next_id`.
  const CommitCounters* source_counters = nullptr;

  /// Whether the rows were read from a database, which exempts the batch from
  /// `check_vector_lengths`.
  bool is_copy_of_stored_rows = false;
  /// The scale to use if the codebook is empty. If unset, it is chosen from the batch.
  std::optional<double> scale{};
  /// Empty, or one element for each row of the batch. A re-encoded row is written only if the
  /// stored row still has the version in `versions`.
  std::span<const ReencodedRow> reencoded{};

  /// The commit sets `removed_count` and `error`.
  std::size_t removed_count = 0;
  std::exception_ptr error{};
};

/// The net effect on a `RowTable` of several requests, applied in order.
class WritePlan {
 public:
  /// Row `index` of the batch of `request`.
  struct NewRow {
    const WriteRequest* request;
    std::size_t index;

    bool has_node_assignment() const { return !request->node_assignments.empty(); }
  };

  /// An invalid request, such as one with ids of the wrong kind, gets its `error` set and is
  /// omitted.
  WritePlan(const RowTable& table, std::span<WriteRequest* const> requests);

  /// Returns false if the new rows are assigned to existing graph nodes.
  bool adds_graph_nodes() const { return new_rows.empty() || !new_rows[0].has_node_assignment(); }

  std::vector<NewRow> new_rows;
  std::vector<RowKey> removed_keys;
  std::vector<RowId> removed_row_ids;
  TokenChanges token_changes;
  /// The counters after the write, except for `row_id_limit`, which the committer advances.
  CommitCounters counters;
  /// The codebook's scale, set if there are new rows.
  std::optional<double> scale;

 private:
  struct IdHash {
    std::size_t operator()(const Id* id) const { return compute_row_key(*id); }
  };
  struct IdEqual {
    bool operator()(const Id* a, const Id* b) const { return *a == *b; }
  };
  static constexpr std::size_t no_row = ~std::size_t{0};

  /// Makes `new_rows[new_row_index]` the row of `id`, or removes `id` if the index is `no_row`.
  /// Returns whether `id` had a row.
  bool replace_row(const Id& id, std::size_t new_row_index);
  void allocate_ids(std::span<Id> ids) const;
  /// Throws if the plan would then exceed `max_resume_tokens`.
  void add_token_changes(const TokenChanges& changes);
  void add_request(WriteRequest& request);
  /// Sets `scale` if it is unset, and throws if a vector of the batch is out of its range.
  void check_lengths(const WriteRequest& request);
  /// Whether `id` has a stored row of `version` that this plan does not replace or remove.
  bool is_unchanged(const Id& id, RowVersion version) const;
  /// Adds a stored row to the removals. Returns false if a filter has already removed it.
  bool remove_stored_row(Location location, RowKey key);

  const RowTable& table_;
  ProgressPhase phase_{"planning a write", 0};
  RowIdSet removed_by_filter_;
  /// For each id that the plan writes or removes: its index in `new_rows`, or `no_row`.
  std::unordered_map<const Id*, std::size_t, IdHash, IdEqual> row_index_by_id_;
};

}  // namespace bitsieve
