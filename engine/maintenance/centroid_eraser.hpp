#pragma once

#include "engine/snapshot/snapshot.hpp"

namespace bitsieve {

class EpochWriter;

/// Erases the centroids that are not supported (see centroid_support.hpp), so that the next
/// checkpoint saves them as zeros. The rows that depend on them are first re-encoded, and keep
/// their versions. Writes and searches may run concurrently, but not a second call or an epoch
/// switch.
///
/// Does nothing if the codebook lacks the capacity for the replacement centroids.
void erase_unsupported_centroids(EpochWriter& writer);

/// Returns whether the codebook lacks the capacity for the replacement centroids, so that only a
/// rebuild can erase the centroids.
bool exceeds_codebook_capacity(const Snapshot& snapshot);

}  // namespace bitsieve
