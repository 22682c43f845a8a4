#pragma once

#include <span>
#include <vector>

#include "engine/graph/run_scanner.hpp"

namespace bitsieve {

/// Divides the ordered nodes of a graph into *partitions*: ranges of similar nodes, each with the
/// binary code of its centroid. If there are many, further levels group the partitions likewise.
struct PartitionTree {
  struct Level {
    /// For each entry, the exclusive end of its range in the level below, or among the nodes.
    std::vector<std::uint32_t> ends;
    /// The centroids' codes. Copies of the last fill its run.
    std::vector<std::byte> codes;

    std::size_t size() const { return ends.size(); }
    IndexRange get_range(std::size_t index) const {
      return {index == 0 ? 0 : ends[index - 1], ends[index]};
    }
  };

  /// The partitions are first. It is empty if no node is ordered.
  std::vector<Level> levels;

  std::size_t get_node_count() const { return levels.empty() ? 0 : levels[0].ends.back(); }
  std::size_t get_memory_bytes() const;

  void save(ByteWriter& out) const;
  static PartitionTree load(ByteReader& in, const CodeLayout& layout, std::size_t node_count);
};

/// Finds the partitions nearest to a point. Buffers are reused between searches.
class PartitionFinder {
 public:
  /// Returns the node ranges of about `count` partitions near the source of `estimator`, in node
  /// order. The result is valid until the next call.
  std::span<const IndexRange> find_nearest(const PartitionTree& tree, Estimator& estimator,
                                           std::size_t count);

  /// Returns the number of centroids that the last call scored.
  std::size_t get_scored_count() const { return scored_count_; }

 private:
  std::vector<IndexRange> ranges_;
  RunScanner scanner_;
  std::size_t scored_count_ = 0;
};

}  // namespace bitsieve
