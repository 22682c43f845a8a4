#include "engine/graph/partitioner.hpp"

#include <algorithm>
#include <numeric>

#include "engine/base/progress_phase.hpp"
#include "engine/graph/code_clusterer.hpp"
#include "engine/graph/visited_set.hpp"

namespace bitsieve {
namespace {

/// The target sizes of clusters. One is split if it exceeds its target by half.
constexpr std::size_t nodes_per_partition = 112;
constexpr std::size_t partitions_per_group = 32;
/// A level of the tree with more entries gets a level above it.
constexpr std::size_t max_top_level_size = 256;
/// A smaller partition attracts no node, so its members move to others.
constexpr std::size_t min_partition_size = nodes_per_partition / 4;
constexpr int refinement_pass_count = 2;
/// The distance to a centroid includes this fraction of its members' mean squared distance from it,
/// because the centroid of a diffuse cluster is nearer to most points than its members are.
constexpr float radius_weight = 0.5F;
constexpr std::size_t clusters_per_progress_report = 1024;

/// Items in the order of their clusters. An item is a node, or above the partitions, the index of a
/// cluster in the level below.
struct Clustering {
  PageVector<NodeId> items;
  /// The exclusive end of each cluster in `items`.
  std::vector<std::uint32_t> ends;

  std::span<NodeId> get_members(std::size_t cluster) {
    const std::size_t first = cluster == 0 ? 0 : ends[cluster - 1];
    return std::span(items).subspan(first, ends[cluster] - first);
  }
  /// Ends a cluster after the last item, unless it would be empty.
  void end_cluster() {
    if (items.size() > (ends.empty() ? 0 : ends.back()))
      ends.push_back(static_cast<std::uint32_t>(items.size()));
  }
};

class Partitioner {
 public:
  Partitioner(const Graph& graph, const Codebook& codebook, const NoiseShaper* shaper,
              ThreadPool& pool)
      : graph_(graph), codebook_(codebook), shaper_(shaper), pool_(pool) {}

  NodeOrder compute_order() {
    create_workers([this](std::span<const NodeId> node_ids, const std::byte** out) {
      graph_.locate_codes(node_ids, prefetch_distance, out);
    });
    Clustering partitions = read_current_partitions();
    if (partitions.items.empty()) {
      reassign_nodes(partitions);
      split_large_clusters(partitions, nodes_per_partition);
    }
    for (int pass = 0; pass < refinement_pass_count; ++pass) {
      reassign_nodes(partitions);
      split_large_clusters(partitions, nodes_per_partition);
    }
    NodeOrder order;
    order.partitions = build_tree(partitions);
    order.old_node_ids = std::move(partitions.items);
    order.new_node_ids.assign(graph_.size(), invalid_node_id);
    for (std::size_t index = 0; index < order.old_node_ids.size(); ++index)
      order.new_node_ids[to_index(order.old_node_ids[index])] = to_node_id(index);
    return order;
  }

 private:
  struct Worker {
    CodeClusterer clusterer;
    CodeClusterer::Centroid centroid{};
    VisitedSet visited{};
    std::vector<NodeId> candidates{};
  };

  void create_workers(const CodeClusterer::CodeLocator& locate_codes) {
    workers_.clear();
    while (workers_.size() < pool_.size()) workers_.push_back({{codebook_, locate_codes}});
  }

  /// Calls `process(index, worker)` for each index below `count`, on all threads.
  template <typename Process>
  void for_each_cluster(std::size_t count, Process process) {
    const ProgressPhase phase("partitioning", count);
    for (std::size_t first = 0; first < count; first += clusters_per_progress_report) {
      phase.report(first);
      pool_.for_each(
          std::min(clusters_per_progress_report, count - first),
          [&](std::size_t i, std::size_t thread) { process(first + i, workers_[thread]); });
    }
  }

  Clustering read_current_partitions() const {
    Clustering partitions;
    partitions.items.reserve(graph_.size());
    if (graph_.partitions.levels.empty()) return partitions;
    for (std::size_t index = 0; const std::uint32_t end : graph_.partitions.levels[0].ends) {
      for (; index < end; ++index) {
        if (graph_.is_linked(to_node_id(index))) partitions.items.push_back(to_node_id(index));
      }
      partitions.end_cluster();
    }
    return partitions;
  }

  /// Fills `worker.candidates` with `members` and their neighbours.
  void collect_candidates(std::span<const NodeId> members, Worker& worker) const {
    auto& candidates = worker.candidates;
    candidates.resize(members.size() * (max_links + 1) + simd_padding_items);
    std::ranges::copy(members, candidates.begin());
    for (const NodeId member : members) graph_.prefetch_links(member);
    std::size_t count = members.size();
    for (const NodeId member : members) count += graph_.read_links(member, &candidates[count]);
    worker.visited.reset(members.size() / 2);
    candidates.resize(worker.visited.keep_unvisited(std::span(candidates).first(count)));
  }

  /// One iteration of Lloyd's algorithm, in which a node is compared only with its own partition
  /// and those that link to it. The nodes that are compared with none form a last partition.
  void reassign_nodes(Clustering& partitions) {
    const std::size_t partition_count = partitions.ends.size();
    // The high half orders by distance, and the low half is the partition.
    PageVector<std::uint64_t> assignments(graph_.size(), ~std::uint64_t{0} << 32 | partition_count);
    for_each_cluster(partition_count, [&](std::size_t partition, Worker& worker) {
      const auto members = partitions.get_members(partition);
      if (members.size() < min_partition_size) return;
      worker.clusterer.compute_centroid(members, worker.centroid);
      collect_candidates(members, worker);
      const auto distances =
          worker.clusterer.estimate_distances(worker.centroid, worker.candidates);
      for (std::size_t i = 0; i < distances.size(); ++i) {
        const auto distance_bits =
            std::bit_cast<std::uint32_t>(distances[i] > 0 ? distances[i] : 0);
        const std::uint64_t key = std::uint64_t{distance_bits} << 32 | partition;
        std::atomic_ref assignment(assignments[to_index(worker.candidates[i])]);
        for (std::uint64_t current = assignment.load(std::memory_order_relaxed);
             key < current &&
             !assignment.compare_exchange_weak(current, key, std::memory_order_relaxed);) {
        }
      }
    });

    // A counting sort of the linked nodes by partition.
    const auto for_each_assignment = [&](auto visit) {
      for (std::size_t index = 0; index < assignments.size(); ++index) {
        if (graph_.is_linked(to_node_id(index)))
          visit(to_node_id(index), static_cast<std::uint32_t>(assignments[index]));
      }
    };
    std::vector<std::uint32_t> positions(partition_count + 2);
    for_each_assignment([&](NodeId, std::uint32_t partition) { ++positions[partition + 1]; });
    std::inclusive_scan(positions.begin(), positions.end(), positions.begin());
    partitions.items.resize(positions.back());
    partitions.ends.clear();
    std::ranges::unique_copy(positions, std::back_inserter(partitions.ends));
    partitions.ends.erase(partitions.ends.begin());
    for_each_assignment([&](NodeId node_id, std::uint32_t partition) {
      partitions.items[positions[partition]++] = node_id;
    });
  }

  void split_large_clusters(Clustering& clustering, std::size_t target_size) {
    for (;;) {
      std::vector<std::span<NodeId>> large_clusters;
      for (std::size_t cluster = 0; cluster < clustering.ends.size(); ++cluster) {
        if (clustering.get_members(cluster).size() > target_size * 3 / 2)
          large_clusters.push_back(clustering.get_members(cluster));
      }
      if (large_clusters.empty()) return;
      std::vector<std::vector<std::size_t>> child_sizes(large_clusters.size());
      for_each_cluster(large_clusters.size(), [&](std::size_t i, Worker& worker) {
        child_sizes[i] = worker.clusterer.split(large_clusters[i], target_size);
      });
      for (std::size_t i = 0; i < large_clusters.size(); ++i) {
        auto end = static_cast<std::size_t>(large_clusters[i].data() - clustering.items.data());
        child_sizes[i].pop_back();
        for (const std::size_t size : child_sizes[i])
          clustering.ends.push_back(static_cast<std::uint32_t>(end += size));
      }
      std::ranges::sort(clustering.ends);
    }
  }

  std::vector<std::byte> encode_centroids(Clustering& clustering) {
    constexpr std::size_t batch_size = 16;
    const std::size_t count = clustering.ends.size();
    const CodeLayout& layout = graph_.get_code_layout();
    const std::size_t code_bytes = layout.bytes;
    const std::size_t rescore_bytes = codebook_.get_encoding().get_rescore_bytes();
    std::vector<std::byte> codes(count * code_bytes);
    for_each_cluster((count + batch_size - 1) / batch_size, [&](std::size_t batch, Worker& worker) {
      Encoder encoder(codebook_);
      std::vector<std::byte> values(batch_size * rescore_bytes);
      std::vector<RescoreVector> vectors;
      std::vector<std::byte*> batch_codes;
      std::array<float, batch_size> squared_radii{};
      for (std::size_t i = batch * batch_size; i < std::min(count, (batch + 1) * batch_size); ++i) {
        auto& centroid = worker.centroid;
        worker.clusterer.compute_centroid(clustering.get_members(i), centroid);
        if (codebook_.get_metric() != Metric::dot) {
          const auto distances =
              worker.clusterer.estimate_distances(centroid, clustering.get_members(i));
          squared_radii[batch_codes.size()] = std::reduce(distances.begin(), distances.end()) /
                                              static_cast<float>(distances.size());
        }
        batch_codes.push_back(&codes[i * code_bytes]);
        vectors.push_back(encoder.encode(centroid.point.data(), centroid.norm,
                                         centroid.codebook_centroid, batch_codes.back(),
                                         &values[vectors.size() * rescore_bytes]));
      }
      if (shaper_ != nullptr) shaper_->shape_codes(vectors, batch_codes);
      for (std::size_t j = 0; j < batch_codes.size(); ++j) {
        CodeFactors factors = layout.read_factors(batch_codes[j]);
        factors.offset += radius_weight * squared_radii[j];
        store_value(batch_codes[j] + layout.sign_bytes, factors);
      }
    });
    return codes;
  }

  /// Returns the tree above `clustering`, and reorders the clusters to match it.
  PartitionTree build_tree(Clustering& clustering) {
    PartitionTree tree;
    if (clustering.ends.empty()) return tree;
    std::vector<std::byte> codes = encode_centroids(clustering);
    const std::size_t code_bytes = graph_.get_code_layout().bytes;
    if (clustering.ends.size() > max_top_level_size) {
      create_workers([&](std::span<const NodeId> clusters, const std::byte** out) {
        for (const NodeId cluster : clusters) *out++ = &codes[to_index(cluster) * code_bytes];
      });
      Clustering groups;
      for (std::size_t i = 0; i < clustering.ends.size(); ++i)
        groups.items.push_back(to_node_id(i));
      groups.end_cluster();
      split_large_clusters(groups, partitions_per_group);
      tree = build_tree(groups);

      Clustering reordered;
      reordered.items.reserve(clustering.items.size());
      std::vector<std::byte> reordered_codes;
      reordered_codes.reserve(codes.size());
      for (const NodeId cluster : groups.items) {
        reordered.items.append_range(clustering.get_members(to_index(cluster)));
        reordered.end_cluster();
        reordered_codes.append_range(
            std::span(codes).subspan(to_index(cluster) * code_bytes, code_bytes));
      }
      clustering = std::move(reordered);
      codes = std::move(reordered_codes);
    }
    const std::vector last_code(codes.end() - static_cast<std::ptrdiff_t>(code_bytes), codes.end());
    while (codes.size() / code_bytes % codes_per_run != 0) codes.append_range(last_code);
    codes.shrink_to_fit();
    tree.levels.insert(tree.levels.begin(), {clustering.ends, std::move(codes)});
    return tree;
  }

  const Graph& graph_;
  const Codebook& codebook_;
  const NoiseShaper* shaper_;
  ThreadPool& pool_;
  std::vector<Worker> workers_;
};

}  // namespace

NodeOrder compute_node_order(const Graph& graph, const Codebook& codebook,
                             const NoiseShaper* shaper, ThreadPool& pool) {
  return Partitioner(graph, codebook, shaper, pool).compute_order();
}

}  // namespace bitsieve
