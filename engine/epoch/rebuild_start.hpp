#pragma once

#include "engine/epoch/rebuild_plan.hpp"
#include "engine/store/database_directory.hpp"

namespace bitsieve {

/// Creates the pending epoch of a rebuild, with no rows. If `plan.should_keep_graph` is set, it
/// gets a copy of the saved graph, whose nodes count as deleted until their rows are copied.
void start_rebuild(const DatabaseDirectory& directory, const RebuildPlan& plan,
                   const Projection* projection);

}  // namespace bitsieve
