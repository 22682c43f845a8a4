#include "engine/epoch/rebuild_start.hpp"

#include "engine/snapshot/recovery.hpp"
#include "engine/write/create.hpp"

namespace bitsieve {
namespace {

// Copies the graph from the source's files and not from memory, so that linking in the source need
// not pause.
void copy_graph(const DatabaseDirectory& source, const DatabaseDirectory& target,
                Manifest& manifest) {
  const Recovery recovery(source, GraphMemory::copied);
  const Snapshot& saved_snapshot = recovery.get_snapshot();
  const std::uint64_t file_number = manifest.generation;
  SectionFileWriter graph = target.create_section_file({FileKind::graph, file_number});
  saved_snapshot.vector_index.graph->reserve_row_ids(saved_snapshot.rows->counters.row_id_limit);
  write_full_graph(*saved_snapshot.vector_index.graph,
                   saved_snapshot.vector_index.entry_points->centroid_entries, graph);
  manifest.graph.push_back({file_number, graph.finish()});
  manifest.counters = saved_snapshot.rows->counters;
  manifest.counters.row_id_limit = saved_snapshot.vector_index.graph->get_row_id_limit();

  ByteWriter bytes;
  saved_snapshot.vector_index.entry_points->upper_layers->save(bytes);
  target.write_single_section({FileKind::layers, manifest.upper_layers = file_number},
                              bytes.get_bytes());
  bytes.clear();
  saved_snapshot.vector_index.codebook->save(0, saved_snapshot.vector_index.codebook->size(),
                                             bytes);
  target.write_single_section({FileKind::codebook, manifest.codebook = file_number},
                              bytes.get_bytes());

  // Graph search returns the same rows as in the source, so the calibration stays valid, unless the
  // ground truth changes with `is_partially_indexed`.
  if (saved_snapshot.rows->get_settings().is_partially_indexed() ==
      manifest.settings.is_partially_indexed()) {
    bytes.clear();
    saved_snapshot.vector_index.calibration->save(bytes);
    manifest.calibration.assign(bytes.get_bytes().begin(), bytes.get_bytes().end());
    if (const auto& tuning = saved_snapshot.vector_index.calibration->tuning) {
      bytes.clear();
      tuning->save(bytes);
      target.write_single_section({FileKind::queries, manifest.queries = file_number},
                                  bytes.get_bytes());
    }
  }
}

/// A saved codebook has a scale only if it has a centroid, so this writes a codebook with `scale`
/// and the origin as its only centroid.
void write_initial_codebook(const DatabaseDirectory& target, double scale, Manifest& manifest) {
  Codebook codebook(manifest.settings);
  codebook.set_scale(scale);
  codebook.append_centroid(AlignedVector<float>(codebook.get_padded_dim()), 0);
  ByteWriter bytes;
  codebook.save(0, codebook.size(), bytes);
  target.write_single_section({FileKind::codebook, manifest.codebook = manifest.generation},
                              bytes.get_bytes());
}

}  // namespace

void start_rebuild(const DatabaseDirectory& directory, const RebuildPlan& plan,
                   const Projection* projection) {
  const DatabaseDirectory target = directory.with_pending_manifest().with_settings(plan.target);
  Manifest manifest = Manifest::make_initial(plan.target);
  if (plan.should_keep_graph) {
    copy_graph(directory, target, manifest);
  } else if (plan.scale) {
    write_initial_codebook(target, *plan.scale, manifest);
  }
  create_epoch_files(target, manifest, projection);
}

}  // namespace bitsieve
