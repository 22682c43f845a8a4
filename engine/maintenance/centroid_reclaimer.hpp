#pragma once

#include "engine/maintenance/indexer.hpp"
#include "engine/write/committer.hpp"

/// The index of a centroid is reused after three steps: no code uses it any more, a checkpoint
/// saves the codebook without it, and the last snapshot that had such a code is destroyed.
namespace bitsieve {

/// Erases the centroids that no node and no queued row uses, and returns their indexes.
std::vector<std::uint32_t> retire_unused_centroids(const Indexer::GraphLock& lock,
                                                   Committer& committer);

/// Releases `centroids` once every table older than `next_rows` is destroyed.
void release_centroids_after(std::vector<std::uint32_t> centroids,
                             std::shared_ptr<Codebook> codebook, RowTable& next_rows);

}  // namespace bitsieve
