#include "engine/maintenance/centroid_reclaimer.hpp"

#include <bitset>

namespace bitsieve {
namespace {

using CentroidSet = std::bitset<max_centroids>;

/// Removes from `unused` the centroids of queued rows, and the anchors of all other centroids.
void keep_dependencies(const VectorIndex& index, CentroidSet& unused) {
  for (const UnlinkedRow& row : index.unlinked_rows.get_rows())
    unused.reset(get_centroid_index(index.graph->get_code_layout().read_factors(row.code)));
  for (std::size_t centroid = 0; centroid < index.codebook->size(); ++centroid) {
    if (!unused[centroid] && !index.codebook->is_erased(centroid))
      unused.reset(index.codebook->get_anchor(centroid));
  }
}

/// Removes from `unused` the centroids of deleted rows that are still stored. `repair` may restore
/// such a row, and without originals it decodes the vector from the centroid.
void keep_centroids_of_deleted_rows(const RowTable& rows, CentroidSet& unused) {
  for (std::size_t number = 1; number < rows.get_block_limit() && unused.any(); ++number) {
    const Block& block = rows.get_block_by_number(number);
    for (std::size_t i = 0; i < block.row_count; ++i) {
      if (block.live_mask.test(i)) continue;
      const Row row = Row::make_unverified(block, i, rows.get_layout());
      unused.reset(get_centroid_index(row.get_rescore_vector().factors));
    }
  }
}

CentroidSet find_unused_centroids(const Snapshot& snapshot) {
  const VectorIndex& index = snapshot.vector_index;
  const Codebook& codebook = *index.codebook;
  const Graph& graph = *index.graph;
  CentroidSet unused;
  bool has_origin = false;
  for (std::size_t centroid = 0; centroid < codebook.size(); ++centroid) {
    // The origin and the first two indexes have special roles.
    const bool is_origin = codebook.is_zero(centroid) && !codebook.is_excluded(centroid) &&
                           !std::exchange(has_origin, true);
    unused[centroid] = centroid >= 2 && !is_origin;
  }
  for (std::size_t node = 0; node < graph.size(); ++node)
    unused.reset(
        get_centroid_index(graph.get_code_layout().read_factors(graph.get_code(to_node_id(node)))));
  keep_dependencies(index, unused);
  if (codebook.get_encoding().originals != Originals::none) return unused;
  keep_centroids_of_deleted_rows(*snapshot.rows, unused);
  keep_dependencies(index, unused);
  return unused;
}

}  // namespace

std::vector<std::uint32_t> retire_unused_centroids(const Indexer::GraphLock& lock,
                                                   Committer& committer) {
  const auto codebook = lock.get_publisher().get()->vector_index.codebook;
  std::vector<std::uint32_t> erased_centroids;
  if (codebook->reuse_suspension_count > 0) return erased_centroids;
  CentroidSet unused = find_unused_centroids(*lock.get_publisher().get());
  if (unused.none()) return erased_centroids;
  // With commits paused, no write can be assigning rows or reusing an index meanwhile.
  committer.run_between_commits([&] {
    keep_dependencies(lock.get_publisher().get()->vector_index, unused);
    erased_centroids.reserve(unused.count());
    for (std::uint32_t centroid = 0; centroid < max_centroids; ++centroid) {
      if (!unused[centroid]) continue;
      codebook->exclude_centroid(centroid);
      codebook->erase_centroid(centroid);
      if (codebook->retire_centroid(centroid)) erased_centroids.push_back(centroid);
    }
  });
  return erased_centroids;
}

void release_centroids_after(std::vector<std::uint32_t> centroids,
                             std::shared_ptr<Codebook> codebook, RowTable& next_rows) {
  if (centroids.empty()) return;
  Lease::renew(next_rows.centroid_lease,
               [centroids = std::move(centroids), codebook = std::move(codebook)] {
                 for (const std::uint32_t centroid : centroids)
                   codebook->release_centroid(centroid);
               });
}

}  // namespace bitsieve
