#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "engine/graph/graph.hpp"
#include "engine/graph/visited_set.hpp"
#include "engine/quantize/estimator.hpp"

namespace bitsieve {

struct Candidate {
  float distance;
  NodeId node_id;

  bool operator<(const Candidate& other) const { return distance < other.distance; }
};

/// Writes the estimated distance to each of `node_ids` to `out`.
void estimate_node_distances(const Graph& graph, Estimator& estimator,
                             std::span<const NodeId> node_ids, float* out);

struct BeamSettings {
  /// The number of accepted nodes to keep (`ef` in HNSW).
  std::size_t width = 1;
  /// The approximate maximum number of nodes at one distance, so that duplicate vectors cannot fill
  /// the beam.
  std::size_t max_ties = 1;
  /// Permutes the order of nodes at equal distance. Varying it distributes new links over all
  /// duplicates of a vector.
  std::uint32_t tie_break_seed = 0;
  /// A node that never enters the beam.
  NodeId excluded_node = invalid_node_id;
  /// Applies the filter only to the final beam. That is faster, but each rejected node reduces the
  /// number of results.
  bool is_post_filtered = false;
  /// If nonzero, the fraction of all nodes that the filter accepts. If the fraction near the query
  /// is much lower, the accepted nodes are distant and harder to rank, so the beam widens.
  float expected_selectivity = 0;
  /// The number of partitions that `Beam::scan_partitions` scores. If 0, it follows from the width.
  std::size_t partition_count = 0;

  /// Returns the expected size of a full beam, which under a filter also holds rejected nodes.
  std::size_t compute_beam_size() const {
    if (expected_selectivity == 0) return width;
    return static_cast<std::size_t>(static_cast<double>(width) / expected_selectivity);
  }
};

/// Best-first beam search on the base layer, for both queries and linking. Buffers are reused
/// between searches.
class Beam {
 public:
  /// Resets the beam. `graph`, `estimator` and `filter` must outlive the search.
  void start(const Graph& graph, Estimator& estimator, const NodeFilter& filter,
             const BeamSettings& settings);

  /// Scores every node of the partitions nearest to the source, inserts the nearest, and marks all
  /// as visited.
  void scan_partitions();

  /// Scores `node_ids` and inserts the nearest: entry points before `search_graph`, or unlinked
  /// nodes after it.
  void add_candidates(std::span<const NodeId> node_ids);

  /// Expands nodes until none in the beam is unexpanded. Returns false if it stops early because
  /// its cost, in scored codes, reaches or is predicted to reach `budget`.
  bool search_graph(std::size_t budget = std::numeric_limits<std::size_t>::max());

  /// Appends the accepted nodes to `out`, nearest first.
  void collect_results(std::vector<Candidate>& out) const;

  /// Returns the nearest node if the filter rejected it, and otherwise `invalid_node_id`.
  NodeId get_nearest_rejected_node() const;

  bool is_full() const { return accepted_count_ >= width_; }
  /// Returns the number of nodes in the beam, including the rejected nodes that are nearer than the
  /// last accepted one.
  std::size_t size() const { return size_; }
  /// Returns the number of codes that were scored, including `get_scanned_count`.
  std::size_t get_scored_count() const { return scored_count_; }
  /// Returns the number of codes that `scan_partitions` scored.
  std::size_t get_scanned_count() const { return scanned_count_; }

 private:
  /// A beam entry. Its fields, from the most significant bit, are 30 bits of distance, the node id
  /// XOR `tie_break_seed`, the accepted flag and the expanded flag.
  using Key = BeamKey;
  using KeyBatch = std::array<Key, keys_per_batch + simd_padding_items>;

  static constexpr std::size_t max_expansions_per_step = 12;

  /// The nodes that await scoring, at indices `[first, last)` of both arrays.
  struct ScoringQueue {
    static constexpr std::size_t step_capacity = max_expansions_per_step * max_links;

    std::array<NodeId, 2 * step_capacity> node_ids;
    std::array<const std::byte*, 2 * step_capacity> codes;
    std::size_t first = 0;
    std::size_t last = 0;
  };

  NodeId decode_node_id(Key key) const;
  /// Inserts the nodes whose distance is at least `min_distance`, and below both `max_distance` and
  /// `distance_limit_`. `distances` must be padded for `for_each_below`.
  template <typename GetNodeId>
  void insert_scored_nodes(std::span<const float> distances, GetNodeId get_node_id,
                           float min_distance = -std::numeric_limits<float>::infinity(),
                           float max_distance = std::numeric_limits<float>::infinity());
  void insert_keys(const KeyBatch& keys, std::size_t count);
  /// Returns whether `max_ties` keys at the distance of `key` precede it, among `keys_` before
  /// `position` and `new_keys`. An accepted key is not dropped in favor of a rejected one.
  bool exceeds_tie_limit(Key key, std::size_t position, std::span<const Key> new_keys) const;
  void trim_to_width();
  bool expand_next_nodes(ScoringQueue& queue);

  const Graph* graph_ = nullptr;
  Estimator* estimator_ = nullptr;
  const NodeFilter* filter_ = nullptr;
  BeamSettings settings_;
  const Kernels* simd_ = nullptr;

  /// The beam's `size_` keys in ascending order, followed by padding for the SIMD kernels.
  AlignedVector<Key> keys_;
  std::size_t size_ = 0;
  std::size_t accepted_count_ = 0;
  /// The current number of accepted nodes to keep, at least `settings_.width`.
  std::size_t width_ = 0;
  /// Every key before this index is expanded.
  std::size_t cursor_ = 0;
  /// A node enters the beam only if its distance is below this.
  float distance_limit_ = 0;
  std::size_t expanded_count_ = 0;
  std::size_t scored_count_ = 0;
  std::size_t scanned_count_ = 0;
  /// The number of keys that insertions have shifted, which counts toward the search budget.
  std::size_t moved_key_count_ = 0;

  VisitedSet visited_;
  PartitionFinder partition_finder_;
  RunScanner scanner_;
  std::vector<float> distances_;
};

}  // namespace bitsieve
