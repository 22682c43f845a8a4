#include <unordered_map>

#include "engine/base/progress_phase.hpp"
#include "engine/graph/reachability.hpp"
#include "engine/integrity/integrity.hpp"
#include "engine/snapshot/recovery.hpp"

namespace bitsieve {
namespace {

void verify_rows(const Snapshot& snapshot) {
  const RowTable& rows = *snapshot.rows;
  const VectorIndex& index = snapshot.vector_index;
  std::unordered_map<Location, const std::byte*> unlinked_codes;
  for (const UnlinkedRow& row : index.unlinked_rows.get_rows())
    unlinked_codes[row.location] = row.code;
  const ProgressPhase phase("checking rows", rows.size());
  std::size_t checked_count = 0;
  rows.for_each_row([&](Location location) {
    if (checked_count++ % max_block_rows == 0) phase.report(checked_count);
    const Row row = rows.read_row(location);
    row.read_verified_bytes();
    const Path& file = *rows.get_block(location).file;
    if (rows.find(row.read_id(rows.counters.id_kind)) != location)
      throw_corruption(file, "the id index maps the id of a row to another row");
    const NodeId node_id = index.find_live_node(row.get_row_id());
    if (node_id == invalid_node_id && !unlinked_codes.contains(location))
      throw_corruption(file, "a row is missing from the graph");
    const CodeFactors code = index.graph->get_code_layout().read_factors(
        node_id != invalid_node_id ? index.graph->get_code(node_id) : unlinked_codes[location]);
    if (get_centroid_index(code) != get_centroid_index(row.get_rescore_vector().factors) ||
        get_centroid_index(code) >= snapshot.vector_index.codebook->size()) {
      throw_corruption(file, "a row does not match its code");
    }
  });
}

void verify_links(const Graph& graph, const Path& directory) {
  const ProgressPhase phase("checking links", graph.size());
  for (std::size_t index = 0; index < graph.size(); ++index) {
    if (index % 4096 == 0) phase.report(index);
    Links links;
    graph.read_links(to_node_id(index), links);
    for (const NodeId link : links) {
      if (!graph.is_linked(link))
        throw_corruption(directory, "node {} links to node {}, which is not in the graph", index,
                         to_index(link));
    }
  }
}

}  // namespace

// A separate `Recovery` reads every file again, so that no cached state of a handle is used.
VerifyReport verify_database(const DatabaseDirectory& directory) {
  const Recovery recovery(directory, GraphMemory::mapped);
  const Snapshot& snapshot = recovery.get_snapshot();
  const auto& segments = snapshot.rows->get_segments();
  const ProgressPhase phase("checking files", segments.size());
  for (std::size_t i = 0; i < segments.size(); ++i) {
    phase.report(i);
    segments[i]->segment->get_file().verify_all_values();
  }
  verify_rows(snapshot);
  verify_links(*snapshot.vector_index.graph, directory.get_path());
  return {1 + recovery.get_manifest().list_files().size() + recovery.get_log_ends().size(),
          snapshot.rows->size(),
          find_unreachable_nodes(*snapshot.vector_index.graph, *snapshot.vector_index.entry_points,
                                 snapshot.vector_index.live_nodes)
              .size()};
}

std::optional<Manifest> read_migration_manifest(const DatabaseDirectory& directory) {
  try {
    Manifest manifest = Manifest::read(directory.with_pending_manifest());
    if (manifest.settings.is_migration_epoch()) return manifest;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found) throw;
  }
  return std::nullopt;
}

VerifyReport verify_with_migration(const DatabaseDirectory& directory) {
  VerifyReport report = verify_database(directory);
  const auto migration = read_migration_manifest(directory);
  try {
    if (migration) report.files += verify_database(directory.with_pending_manifest()).files;
  } catch (const Error& error) {
    // Ignores the error if the migration was committed or aborted meanwhile, which removes its
    // files.
    const auto current_migration = read_migration_manifest(directory);
    if (error.code() == ErrorCode::cancelled ||
        (current_migration && migration && current_migration->settings == migration->settings)) {
      throw;
    }
  }
  return report;
}

}  // namespace bitsieve
