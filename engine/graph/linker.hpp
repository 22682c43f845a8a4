#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "engine/base/thread_pool.hpp"
#include "engine/graph/entry_points.hpp"
#include "engine/graph/pruner.hpp"

namespace bitsieve {

/// The live rows and their rescore vectors, as required by `Linker`.
class LinkableRows : public NodeFilter {
 public:
  virtual RescoreVector get_rescore_vector(NodeId node_id) const = 0;

 protected:
  ~LinkableRows() = default;
};

/// Inserts nodes and repairs links on the threads of a pool, concurrently with searches.
///
/// Work runs in phases. Within a phase each link list has one writer, so lists need no mutex.
class Linker {
 public:
  /// The maximum number of nodes per call to `link_nodes`, which compares them pairwise.
  static constexpr std::size_t max_batch_nodes = 256;

  Linker(Graph& graph, const Codebook& codebook, ThreadPool& pool);

  /// Returns the minimum in-degree that pruning tries to preserve. Standard HNSW pruning can
  /// leave a node with no incoming link.
  std::size_t get_min_in_degree() const { return min_links_ - 2; }

  /// Links the live nodes `node_ids` into the graph, replacing their existing links. If it throws,
  /// for example on a corrupt row, the graph is unchanged.
  void link_nodes(std::span<const NodeId> node_ids, const EntryPoints& entry_points,
                  const LinkableRows& rows);

  /// In the lists of nodes `[first, last)`, replaces links to `deleted_nodes` by links to their
  /// live neighbours, as in FreshDiskANN's delete consolidation.
  void replace_deleted_links(std::size_t first, std::size_t last, const NodeSet& deleted_nodes,
                             const NodeFilter& live_filter);

  /// Prunes every list to at most `max_count` links, and limits all later lists likewise. Returns
  /// whether any list changed.
  bool limit_lists(std::size_t max_count, const NodeFilter& live_filter);

  /// Adds links to each of `node_ids` from its first neighbours, subject to pruning.
  void add_reverse_links(std::span<const NodeId> node_ids, const NodeFilter& live_filter);

 private:
  struct Edge {
    NodeId from;
    NodeId to;
    /// Exempts the edge from pruning in this batch, because it makes a new node reachable.
    bool is_pinned;
  };

  struct Worker {
    Worker(const Graph& graph, const Codebook& codebook) : pruner(graph, codebook) {}

    Estimator estimator;
    Beam beam;
    Pruner pruner;
    std::vector<Candidate> candidates;
    std::vector<NodeId> node_ids;
    /// The neighbours that pruning must keep.
    std::vector<NodeId> required_nodes;
  };

  struct LinkSelection {
    std::vector<NodeId> links;
    /// The nearest live node that the graph search found.
    NodeId nearest_linked_node = invalid_node_id;
    /// A deleted node that is nearer than any live one, and that searches still reach.
    NodeId nearest_deleted_node = invalid_node_id;
  };

  Worker& get_worker(std::size_t index);
  void begin_batch();
  /// Calls `process(node_id, worker)` for the nodes `[first, last)`, on all threads.
  template <typename Process>
  void for_each_node(std::size_t first, std::size_t last, Process process);
  void select_links(NodeId node_id, std::span<const NodeId> preceding_nodes,
                    const EntryPoints& entry_points, const LinkableRows& rows, Worker& worker,
                    LinkSelection& selection) const;
  void replace_links(NodeId node_id, std::span<const NodeId> links);
  void reset_pending_edges(std::size_t node_count);
  void enqueue_edge(const Edge& edge);
  void apply_pending_edges(const NodeFilter& live_filter);
  void extend_list(std::span<const Edge> edges, const NodeFilter& live_filter, Worker& worker);
  void prune_list(NodeId node_id, const NodeFilter& live_filter, Worker& worker);
  void replace_deleted_neighbours(NodeId node_id, const NodeSet& deleted_nodes,
                                  const NodeFilter& live_filter, Worker& worker);

  Graph& graph_;
  const Codebook& codebook_;
  ThreadPool& pool_;
  std::vector<std::unique_ptr<Worker>> workers_;
  /// A new node selects from `min_links_` to `max_initial_links_` links, and later gains reverse
  /// links.
  std::size_t min_links_;
  std::size_t max_initial_links_;
  /// The maximum number of links per list in the current batch.
  std::size_t list_capacity_ = 0;
  /// The limit that `limit_lists` set.
  std::size_t max_list_capacity_ = max_links;
  std::vector<LinkSelection> selections_;
  /// Pending edges, bucketed by the hash of `from`, so that one thread updates each list.
  std::array<std::vector<Edge>, 64> edge_buckets_;
  std::size_t bucket_count_ = 0;
};

}  // namespace bitsieve
