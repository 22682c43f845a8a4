#pragma once

#include <experimental/scope>
#include <functional>
#include <optional>

#include "engine/base/fair_mutex.hpp"
#include "engine/base/ranked_mutex.hpp"
#include "engine/graph/linker.hpp"
#include "engine/snapshot/snapshot_publisher.hpp"
#include "engine/vector/code_shaping.hpp"

namespace bitsieve {

/// Owns the graph: it appends and links the nodes of new rows, and reclaims those of deleted rows.
///
/// The work is divided into short steps under one mutex. A background task runs the steps, and so
/// does any thread that waits for their result.
class Indexer {
 public:
  /// Exclusive access to the graph, during which no node or link changes except through it.
  class GraphLock {
   public:
    explicit GraphLock(Indexer& indexer)
        : indexer_(indexer), lock_(indexer.mutex_.lock_cancellably()) {}

    SnapshotPublisher& get_publisher() const { return indexer_.publisher_; }
    ThreadPool& get_pool() const { return indexer_.pool_; }
    ShaperCache& get_shaper_cache() const { return indexer_.shaper_cache_; }

    /// Returns the row ids whose nodes have left the graph since the previous call.
    std::vector<RowId> take_reclaimed_row_ids() const {
      return std::exchange(indexer_.reclaimed_row_ids_, {});
    }

    /// Completes any reclamation, and prunes the lists so that they fit in `list_bytes` under any
    /// numbering of the nodes.
    void prepare_reordering(std::size_t list_bytes) const {
      indexer_.prepare_reordering(list_bytes);
    }
    /// Replaces the current graph with `graph`, whose node i is `old_node_ids[i]` of the
    /// current graph, or node i if `old_node_ids` is empty.
    void replace_graph(std::shared_ptr<Graph> graph,
                       std::shared_ptr<const EntryPoints> entry_points,
                       std::span<const NodeId> old_node_ids) const {
      indexer_.replace_graph(std::move(graph), std::move(entry_points), old_node_ids);
    }

   private:
    Indexer& indexer_;
    std::unique_lock<RankedMutex<LockRank::indexer, FairMutex>> lock_;
  };

  /// `request_checkpoint` is called when a reclamation ends, so that a checkpoint can free its row
  /// ids. No reclamation starts automatically while `is_reclamation_disabled` is set.
  Indexer(SnapshotPublisher& publisher, std::size_t thread_count,
          const std::atomic<bool>& is_reclamation_disabled,
          std::function<void()> request_checkpoint);

  /// Runs one step of linking or reclamation. Returns whether more work may remain.
  bool run_step();

  /// Links rows until the dequeued count of the `UnlinkedRowQueue` reaches `dequeued_count`.
  void link_until(std::uint64_t dequeued_count);

  /// Links every queued row, completes any reclamation that is due, and relinks the nodes that
  /// graph search cannot reach. If `should_reclaim_all` is set, one deleted node is enough to start
  /// a reclamation.
  void finish_indexing(bool should_reclaim_all);

  /// Until the result is destroyed, a reclamation starts only if over a quarter of the nodes are
  /// deleted, or if `finish_indexing` is called with `should_reclaim_all`.
  [[nodiscard]] auto postpone_reclamation() {
    ++postponement_count_;
    return std::experimental::scope_exit([this] { --postponement_count_; });
  }
  /// Returns whether reclamation is postponed or disabled.
  bool is_reclamation_deferred() const {
    return postponement_count_ > 0 || is_reclamation_disabled_;
  }

  /// No reordering is due, unless it is required, before the table has this change count.
  std::atomic<std::uint64_t> min_reordering_change_count{0};

  /// Returns the number of linked nodes, including those of deleted rows.
  std::size_t get_linked_node_count() const { return linked_node_count_; }

 private:
  /// The state of a reclamation, which replaces the links to `deleted_nodes` in the nodes below
  /// `node_count`, and then unlinks `deleted_nodes`.
  struct Reclamation {
    NodeSet deleted_nodes{};
    std::size_t deleted_node_count = 0;
    std::size_t next_node = 0;
    std::size_t node_count = 0;
  };

  bool run_step_locked();
  bool is_reclamation_due(const Snapshot& snapshot) const;
  void finish_reclamation();
  void link_next_batch(const Snapshot& snapshot);
  /// Appends a node for each of `rows`, links it, and assigns it its row.
  std::vector<NodeId> append_nodes(const Snapshot& snapshot, std::span<const UnlinkedRow> rows);
  void begin_reclamation(const Snapshot& snapshot);
  void run_reclamation_step(const Snapshot& snapshot);
  void unlink_deleted_nodes(const Snapshot& snapshot);
  void rebuild_entry_points(const Snapshot& snapshot);
  void relink_unreachable_nodes();
  void relink_nodes(std::span<const NodeId> node_ids, const EntryPoints& entry_points,
                    const Snapshot& snapshot);
  void prepare_reordering(std::size_t list_bytes);
  void replace_graph(std::shared_ptr<Graph> graph, std::shared_ptr<const EntryPoints> entry_points,
                     std::span<const NodeId> old_node_ids);

  SnapshotPublisher& publisher_;
  const std::atomic<bool>& is_reclamation_disabled_;
  std::function<void()> request_checkpoint_;
  ThreadPool pool_;

  RankedMutex<LockRank::indexer, FairMutex> mutex_;
  std::shared_ptr<Graph> graph_;
  std::unique_ptr<Linker> linker_;
  ShaperCache shaper_cache_;
  std::atomic<std::size_t> linked_node_count_{0};
  std::size_t nodes_since_reachability_check_ = 0;
  /// Set from the removal of links until `relink_unreachable_nodes` completes, because a Monitor
  /// can cancel the steps between them.
  bool needs_reachability_check_ = false;
  std::optional<Reclamation> reclamation_;
  std::uint64_t reclamation_count_ = 0;
  std::atomic<int> postponement_count_{0};
  std::vector<RowId> reclaimed_row_ids_;
};

}  // namespace bitsieve
