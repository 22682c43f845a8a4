#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "engine/graph/beam.hpp"

namespace bitsieve {

/// The HNSW layers above the base layer, over a sample of the nodes. Greedy descent through them
/// finds an entry point near the query.
///
/// hnswlib builds them. They are then stored as flat arrays, because its index cannot be searched
/// while it grows, allocates on each query, and has no validated file format.
class UpperLayers {
 public:
  /// Builds the layers over a sample of the linked nodes that `filter` accepts.
  static UpperLayers build(const Graph& graph, const Codebook& codebook, const NodeFilter& filter);

  static UpperLayers load(ByteReader in, const Graph& graph);
  void save(ByteWriter& out) const;

  /// Returns the node at which greedy descent toward the estimator's source ends, or
  /// `invalid_node_id` if the sample is empty.
  NodeId find_entry_node(const Graph& graph, Estimator& estimator, NodeId excluded_node) const;

  /// Replaces each node id with that element of `new_node_ids`.
  void renumber_nodes(std::span<const NodeId> new_node_ids);

  /// Returns the number of nodes from which the sample was drawn.
  std::size_t get_population_size() const { return population_size_; }
  std::size_t get_memory_bytes() const;

 private:
  /// Adjacency lists in compressed sparse row format: the neighbours of node i are
  /// `links[offsets[i]]` to `links[offsets[i + 1] - 1]`. Nodes are indices into `nodes_`.
  struct Layer {
    std::vector<std::uint32_t> offsets;
    std::vector<std::uint16_t> links;
  };

  std::uint64_t population_size_ = 0;
  /// The sampled nodes in descending order of level, so that each layer's nodes are a prefix.
  /// Descent starts at the first.
  std::vector<NodeId> nodes_;
  /// The top layer is first.
  std::vector<Layer> layers_;
};

/// The nodes at which graph searches start. All of them are linked.
struct EntryPoints {
  /// A node for each centroid that has one, so that a cluster newer than `upper_layers` is
  /// reachable.
  std::vector<NodeId> centroid_entries;
  std::shared_ptr<const UpperLayers> upper_layers = std::make_shared<UpperLayers>();
  bool uses_partitions = true;

  /// Returns these entry points for a graph in which node i is `new_node_ids[i]`.
  EntryPoints renumber_nodes(std::span<const NodeId> new_node_ids) const;

  /// Fills `beam` from the nearest partitions. If that may not suffice, adds the result of the
  /// descent through `upper_layers`, and `centroid_entries`.
  void seed_beam(const Graph& graph, Estimator& estimator, Beam& beam,
                 NodeId excluded_node = invalid_node_id) const;

  /// Adds as an entry each of `node_ids` whose centroid has no entry that `live_filter` accepts.
  void add_missing_entries(const Graph& graph, std::span<const NodeId> node_ids,
                           const NodeFilter& live_filter);
};

}  // namespace bitsieve
