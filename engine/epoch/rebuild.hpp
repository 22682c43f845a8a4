#pragma once

#include <stop_token>

#include "bitsieve/rebuild.hpp"
#include "engine/epoch/epoch_manager.hpp"

namespace bitsieve {

/// See `Database::rebuild`. A `stop` request throws `cancelled`, and leaves the rebuild resumable.
RebuildReport rebuild_database(EpochManager& epoch_manager, const RebuildOptions& options,
                               std::size_t thread_count, const std::stop_token& stop);

/// Performs a rebuild with `options.dry_run`, which only reads `source`.
RebuildReport estimate_rebuild(const Snapshot& source, const RebuildOptions& options,
                               std::size_t thread_count);

/// See `Database::compact`. `thread_count` and `stop` apply to the rebuild that it may need.
void compact_database(EpochManager& epoch_manager, std::size_t thread_count,
                      const std::stop_token& stop);

}  // namespace bitsieve
