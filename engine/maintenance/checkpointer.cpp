#include "engine/maintenance/checkpointer.hpp"

#include <algorithm>
#include <limits>

#include "engine/base/progress_phase.hpp"
#include "engine/inverted/segment_terms.hpp"
#include "engine/maintenance/centroid_reclaimer.hpp"
#include "engine/maintenance/compaction.hpp"

namespace bitsieve {
namespace {

/// A `last_log` that keeps every newer log, because the committer may be creating one concurrently.
constexpr std::uint64_t any_later_log = std::numeric_limits<std::uint64_t>::max();

Manifest::SegmentEntry make_segment_entry(const SegmentBlocks& segment_blocks,
                                          const RowTable& rows) {
  Manifest::SegmentEntry entry{segment_blocks.segment->get_number(), {}};
  for (std::size_t ordinal = 0; ordinal < segment_blocks.block_numbers.size(); ++ordinal) {
    const Block& block = rows.get_block_by_number(segment_blocks.block_numbers[ordinal]);
    if (block.live_mask.count() < block.row_count)
      entry.deletion_masks.push_back({ordinal, block.live_mask});
  }
  return entry;
}

}  // namespace

Checkpointer::Checkpointer(const Recovery& recovery, const Components& components,
                           std::size_t write_buffer_bytes)
    : directory_(recovery.get_directory()),
      components_(components),
      write_buffer_bytes_(write_buffer_bytes),
      manifest_(recovery.get_manifest()),
      graph_saver_(recovery),
      saved_calibration_(recovery.get_snapshot().vector_index.calibration) {
  // The previous writer may have crashed after renaming the manifest and before syncing the
  // directory. The sync must precede the removals, or a power failure could restore the older
  // manifest without its files.
  directory_.sync("a recovered manifest");
  remove_obsolete_files(recovery.get_log_ends().back().number);
}

bool Checkpointer::run_if_due() {
  const auto lock = mutex_.lock_cancellably();
  if (components_.committer.is_log_full() &&
      components_.publisher.get()->rows->get_buffers().size() == 1) {
    components_.committer.switch_log();
  }
  return write_checkpoint(GraphSaver::Mode::incremental) || components_.committer.is_log_full();
}

void Checkpointer::run_checkpoint(GraphSaver::Mode save_mode) {
  const auto lock = mutex_.lock_cancellably();
  components_.committer.switch_log();
  write_checkpoint(save_mode);
}

void Checkpointer::compact() {
  const auto lock = mutex_.lock_cancellably();
  components_.committer.switch_log();
  // The number of rounds is bounded, because concurrent deletions could otherwise prolong the loop
  // indefinitely.
  std::size_t remaining_rounds = components_.publisher.get()->rows->get_segments().size();
  const ProgressPhase phase("rewriting segments", 0);
  for (std::size_t round = 1; write_checkpoint(GraphSaver::Mode::full) && remaining_rounds-- > 0;
       ++round) {
    phase.report(round);
  }
}

void Checkpointer::switch_log_if_full() {
  const auto count_closed_logs = [this] {
    return components_.publisher.get()->rows->get_buffers().size() - 1;
  };
  if (!components_.committer.is_log_full()) return;
  if (count_closed_logs() > 0) {
    const auto lock = mutex_.lock_cancellably();
    if (components_.committer.is_log_full() && count_closed_logs() > 0)
      write_checkpoint(GraphSaver::Mode::incremental);
  }
  if (components_.committer.is_log_full()) components_.committer.switch_log();
}

SectionWriters Checkpointer::create_index_writers(std::uint64_t segment_number) const {
  SectionWriters writers;
  // The spill file briefly has the next segment's name, so recovery removes it after a crash.
  writers.push_back(std::make_unique<SegmentTermsWriter>(
      directory_, FileName{FileKind::segment, segment_number + 1}));
  return writers;
}

Checkpointer::NewSegment Checkpointer::write_segment(const RowTable& rows,
                                                     const FileSet& merged_files,
                                                     std::uint64_t number) const {
  NewSegment new_segment;
  std::optional<SegmentWriter> writer;
  const ProgressPhase phase("writing a segment", 0);
  for (std::size_t block_number = 1; block_number < rows.get_block_limit(); ++block_number) {
    const Block& block = rows.get_block_by_number(block_number);
    if (!merged_files.contains(block.file) || block.live_mask.count() == 0) continue;
    phase.report(new_segment.source_locations.size());
    if (!writer)
      writer.emplace(directory_, number, manifest_.settings, create_index_writers(number));
    advise_memory({block.data, block.byte_count}, Advice::will_need);
    block.live_mask.for_each([&](std::size_t index) {
      new_segment.source_locations.push_back(make_location(block_number, index));
      writer->add(rows.read_row(new_segment.source_locations.back()));
    });
  }
  if (writer) {
    writer->finish();
    new_segment.segment =
        std::make_shared<Segment>(directory_, number, rows.get_context().is_resident);
  }
  return new_segment;
}

bool Checkpointer::stage_calibration(Manifest& next_manifest) {
  staged_calibration_ = components_.publisher.get()->vector_index.calibration;
  ByteWriter bytes;
  staged_calibration_->save(bytes);
  next_manifest.calibration.assign(bytes.get_bytes().begin(), bytes.get_bytes().end());
  const auto& tuning = staged_calibration_->tuning;
  if (tuning != saved_calibration_->tuning)
    next_manifest.queries = tuning ? next_manifest.generation : 0;
  if (next_manifest.queries == next_manifest.generation) {
    bytes.clear();
    tuning->save(bytes);
    directory_.write_single_section({FileKind::queries, next_manifest.queries}, bytes.get_bytes());
  }
  return staged_calibration_ != saved_calibration_;
}

// The staged files may reflect writes in the open log: rows that they deleted are omitted, and rows
// that they added may be in the graph. Replaying those writes is harmless, but losing them would
// leave the files inconsistent, so that log is synced before the manifest is staged.
bool Checkpointer::stage_checkpoint(const RowTable& rows, const FileSet& merged_files,
                                    GraphSaver::Mode save_mode, Manifest& next_manifest,
                                    NewSegment& new_segment) {
  const std::uint64_t enqueued_count =
      components_.publisher.get()->vector_index.unlinked_rows.get_enqueued_count();
  new_segment = write_segment(rows, merged_files, next_manifest.generation);
  next_manifest.counters = rows.counters;
  next_manifest.resume_tokens = rows.get_resume_tokens();
  next_manifest.first_log = rows.get_buffers().back()->get_number();
  next_manifest.segments.clear();
  for (const auto& segment_blocks : rows.get_segments()) {
    if (!merged_files.contains(&segment_blocks->segment->get_file().get_path()))
      next_manifest.segments.push_back(make_segment_entry(*segment_blocks, rows));
  }
  if (new_segment.segment) next_manifest.segments.push_back({next_manifest.generation, {}});

  // A row's code is stored only in the log and in the graph file. Every queued row is therefore
  // linked before the graph is saved and the closed logs are removed.
  components_.indexer.link_until(enqueued_count);
  const bool has_graph_changed =
      graph_saver_.save(components_.indexer, components_.committer, save_mode, next_manifest);
  const bool has_calibration_changed = stage_calibration(next_manifest);
  if (merged_files.empty() && !has_graph_changed && !has_calibration_changed) return false;
  BITSIEVE_CHECK(next_manifest.first_log >= manifest_.first_log);
  BITSIEVE_CHECK(components_.publisher.get()->vector_index.graph->get_row_id_limit() >=
                 next_manifest.counters.row_id_limit);
  components_.committer.sync("a checkpoint");
  next_manifest.stage(directory_);
  return true;
}

bool Checkpointer::write_checkpoint(GraphSaver::Mode save_mode) {
  const bool is_full_compaction = save_mode == GraphSaver::Mode::full;
  const auto rows = components_.publisher.get()->rows;
  const auto segments = select_segments_to_merge(*rows, write_buffer_bytes_, is_full_compaction);
  const std::uint64_t generation = manifest_.generation;
  // A corrupt row in a segment, or too little disk space or memory to rewrite a segment or the
  // graph, must not block all writes. Unless the caller requested them, the checkpoint is retried
  // without compaction and reordering.
  const auto retry_or_rethrow = [&] {
    const bool was_reordering = graph_saver_.take_reordering_failure();
    if (is_full_compaction || (segments.empty() && !was_reordering) ||
        manifest_.generation != generation)
      throw;
    if (was_reordering) postpone_reordering(*components_.publisher.get(), components_.indexer);
    replace_files(*rows, {}, save_mode);
    set_compaction_error(std::current_exception());
    return false;
  };
  graph_saver_.take_reordering_failure();
  try {
    replace_files(*rows, segments, save_mode);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::cancelled) throw;
    return retry_or_rethrow();
  } catch (const std::bad_alloc&) {
    return retry_or_rethrow();
  }
  set_compaction_error(nullptr);
  return !select_segments_to_merge(*components_.publisher.get()->rows, write_buffer_bytes_,
                                   is_full_compaction)
              .empty();
}

void Checkpointer::set_compaction_error(std::exception_ptr error) {
  const std::lock_guard lock(error_mutex_);
  compaction_error_ = std::move(error);
}

std::exception_ptr Checkpointer::get_compaction_error() const {
  const std::lock_guard lock(error_mutex_);
  return compaction_error_;
}

void Checkpointer::replace_files(const RowTable& rows,
                                 std::span<const SegmentBlocks* const> segments,
                                 GraphSaver::Mode save_mode) {
  mutex_.assert_held();
  components_.committer.check_usable();
  FileSet merged_files;
  for (const auto& buffer : rows.get_buffers()) {
    if (buffer != rows.get_buffers().back()) merged_files.insert(&buffer->get_log().get_path());
  }
  for (const SegmentBlocks* segment_blocks : segments)
    merged_files.insert(&segment_blocks->segment->get_file().get_path());

  Manifest next_manifest = manifest_;
  ++next_manifest.generation;
  NewSegment new_segment;
  try {
    if (!stage_checkpoint(rows, merged_files, save_mode, next_manifest, new_segment)) return;
  } catch (...) {
    // The check comes first: after a restore into this directory, the files that `manifest_` does
    // not name would belong to another database.
    components_.committer.check_usable();
    remove_obsolete_files(any_later_log);
    throw;
  }
  components_.committer.expect_manifest(next_manifest.generation);
  try {
    next_manifest.commit(directory_);
    manifest_ = std::move(next_manifest);
    saved_calibration_ = staged_calibration_;
    publish_checkpoint(new_segment, merged_files);
  } catch (...) {
    // Only recovery can determine which of the two manifests is durable.
    components_.committer.disable_writes();
    throw;
  }
  components_.committer.notify_readers(manifest_.generation);
  remove_obsolete_files(any_later_log);
}

void Checkpointer::publish_checkpoint(const NewSegment& new_segment, const FileSet& merged_files) {
  components_.publisher.update([&](Snapshot& next_snapshot) {
    auto rows = std::make_shared<RowTable>(*next_snapshot.rows);
    if (new_segment.segment) {
      BITSIEVE_CHECK(new_segment.segment->get_row_count() == new_segment.source_locations.size());
      auto blocks = new_segment.segment->get_blocks();
      auto source_location = new_segment.source_locations.begin();
      for (Block& block : blocks) {
        for (std::size_t index = 0; index < block.row_count; ++index) {
          if (rows->locate(block.row_ids[index]) != *source_location++)
            block.live_mask.reset(index);
        }
      }
      rows->add_segment(new_segment.segment, blocks);
    }
    for (const Path* file : merged_files) rows->drop_file(*file);
    BITSIEVE_CHECK(rows->size() == next_snapshot.rows->size());
    auto [row_ids, centroids] = graph_saver_.finish_commit();
    release_centroids_after(std::move(centroids), next_snapshot.vector_index.codebook, *rows);
    next_snapshot.rows = std::move(rows);
    components_.row_id_allocator.release_after(std::move(row_ids), next_snapshot);
  });
}

void Checkpointer::remove_obsolete_files(std::uint64_t last_log) const {
  const auto manifest_files = manifest_.list_files();
  for (const FileName name : directory_.list_files()) {
    if (name.get_epoch() != manifest_.settings.epoch) continue;
    const bool is_needed =
        name.kind == FileKind::log
            ? name.number >= manifest_.first_log && name.number <= last_log
            : std::find(manifest_files.begin(), manifest_files.end(), name) != manifest_files.end();
    if (!is_needed) directory_.remove(name);
  }
}

}  // namespace bitsieve
