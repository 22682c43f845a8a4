#include "engine/sizing/stats.hpp"

#include <limits>

#include "engine/store/manifest.hpp"

namespace bitsieve {
namespace {

std::optional<Unfinished> read_pending_epoch_stats(const DatabaseDirectory& directory) {
  try {
    const Settings pending_settings = Manifest::read(directory.with_pending_manifest()).settings;
    return Unfinished{pending_settings.is_migration_epoch(), pending_settings.dim,
                      pending_settings.model, measure_disk_bytes(directory, pending_settings.epoch),
                      pending_settings.metric};
  } catch (const Error& error) {
    // A corrupt pending epoch is reported by the calls that use it, not by `stats`.
    if (error.code() != ErrorCode::not_found && error.code() != ErrorCode::corruption) throw;
    return std::nullopt;
  }
}

/// Omits the indexes that can be reused. After a reload, their centroids are zeros.
std::size_t count_centroids(const Codebook& codebook) {
  std::size_t count = 0;
  for (std::size_t index = 0; index < codebook.size(); ++index)
    count += index < 2 || !(codebook.is_erased(index) || codebook.is_zero(index)) ? 1 : 0;
  return count;
}

CalibrationStats collect_calibration_stats(const Calibration& calibration, std::size_t dim) {
  CalibrationStats stats{calibration.row_count,
                         calibration.tuning ? calibration.tuning->queries.size() / dim : 0};
  for (const auto& curve : calibration.curves) {
    for (const auto& point : curve.points)
      stats.points.push_back({curve.k, static_cast<std::size_t>(point.ef), point.recall});
  }
  return stats;
}

}  // namespace

std::size_t measure_disk_bytes(const DatabaseDirectory& directory, std::uint64_t epoch) {
  std::size_t bytes = 0;
  for (const FileName name : directory.list_files())
    bytes += name.get_epoch() == epoch ? directory.get_file_size(name) : 0;
  return bytes;
}

TierBytes measure_tier_bytes(const Snapshot& snapshot) {
  const RowTable& rows = *snapshot.rows;
  const Graph& graph = *snapshot.vector_index.graph;
  TierBytes bytes{.codes = graph.size() * graph.get_code_layout().bytes,
                  .links = graph.size() * (graph.get_list_bytes() + sizeof(RowId)) +
                           graph.partitions.get_memory_bytes() +
                           snapshot.vector_index.entry_points->upper_layers->get_memory_bytes()};
  for (std::size_t block_number = 1; block_number < rows.get_block_limit(); ++block_number) {
    const Block& block = rows.get_block_by_number(block_number);
    if (block.row_count == 0) continue;
    bytes.rescore += block.row_count * rows.get_layout().rescore_bytes;
    bytes.originals += block.row_count * rows.get_layout().original_bytes;
    bytes.text += block.byte_count - rows.get_layout().get_text_offset(block.row_count);
  }
  for (const auto& segment_blocks : rows.get_segments()) {
    for (const auto& page : segment_blocks->segment->get_file().get_values(SegmentSection::terms))
      bytes.metadata_index += page.get_unverified_bytes().size();
  }
  return bytes;
}

DatabaseSettings collect_settings(const Settings& settings, const CommitCounters& counters) {
  const std::uint64_t next_id = counters.next_id;
  const bool has_free_ids = next_id <= std::numeric_limits<std::int64_t>::max();
  return {
      .dim = settings.dim,
      .metric = settings.metric,
      .index_dim = settings.index_dim,
      .reduce = settings.is_reduced() ? std::optional(settings.reduce) : std::nullopt,
      .rescore = settings.rescore,
      .originals = settings.originals,
      .degree = settings.degree != 0 ? std::optional(settings.degree) : std::nullopt,
      .model = settings.model,
      .model_version = settings.get_model_version(),
      .id_kind = counters.id_kind,
      .next_id = has_free_ids ? std::optional(static_cast<std::int64_t>(next_id)) : std::nullopt,
  };
}

Stats collect_stats(const DatabaseDirectory& directory, const Snapshot& snapshot) {
  const DatabaseSettings settings =
      collect_settings(snapshot.rows->get_settings(), snapshot.rows->counters);
  return {
      .rows = snapshot.rows->size(),
      .dim = settings.dim,
      .metric = settings.metric,
      .index_dim = settings.index_dim,
      .reduce = settings.reduce,
      .rescore = settings.rescore,
      .originals = settings.originals,
      .degree = settings.degree,
      .model = settings.model,
      .id_kind = settings.id_kind,
      .next_id = settings.next_id,
      .unlinked_rows = snapshot.vector_index.unlinked_rows.size(),
      .slots = snapshot.vector_index.graph->size() + snapshot.vector_index.unlinked_rows.size(),
      .centroids = count_centroids(*snapshot.vector_index.codebook),
      .segments = snapshot.rows->get_segments().size(),
      .memory_bytes = snapshot.vector_index.graph->get_memory_bytes() +
                      snapshot.vector_index.live_nodes.get_limit() / 8 +
                      snapshot.rows->get_memory_bytes() +
                      snapshot.vector_index.entry_points->upper_layers->get_memory_bytes(),
      .disk_bytes = measure_disk_bytes(directory, snapshot.rows->get_settings().epoch) +
                    directory.open_manifest()->size(),
      .kernels = get_kernels().name,
      .tier_bytes = measure_tier_bytes(snapshot),
      .calibration = collect_calibration_stats(*snapshot.vector_index.calibration, settings.dim),
      .unfinished = read_pending_epoch_stats(directory),
  };
}

}  // namespace bitsieve
