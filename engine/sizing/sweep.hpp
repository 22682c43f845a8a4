#pragma once

#include "bitsieve/sizing.hpp"
#include "engine/snapshot/snapshot.hpp"

namespace bitsieve {

/// See `Database::sweep`.
Sweep sweep_database(const Snapshot& source, const SweepOptions& options, std::size_t thread_count);

}  // namespace bitsieve
