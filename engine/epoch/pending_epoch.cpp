#include "engine/epoch/pending_epoch.hpp"

#include "engine/base/pages.hpp"
#include "engine/base/progress_phase.hpp"
#include "engine/quantize/scale.hpp"

namespace bitsieve {
namespace {

constexpr std::size_t removals_per_write = 16'384;

/// Returns the location of `id` in `table` if its row has `version`, and otherwise
/// `invalid_location`.
Location find_version(const RowTable& table, const Id& id, RowVersion version) {
  const Location location = table.find(id);
  return location != invalid_location && table.get_version(location) == version ? location
                                                                                : invalid_location;
}

}  // namespace

PendingEpoch::PendingEpoch(std::shared_ptr<EpochWriter> source, const DatabaseDirectory& directory,
                           const OpenOptions& options, WriterMode mode,
                           std::atomic<std::size_t>& published_count)
    : source_(std::move(source)),
      writer_(Recovery(directory, GraphMemory::copied), options, mode),
      published_count_(published_count) {
  published_count_ = source_->get_snapshot()->rows->size();
  source_->set_change_feed(feed_);
}

PendingEpoch::~PendingEpoch() { source_->set_change_feed(nullptr); }

void PendingEpoch::set_pending(RowId row_id, bool is_pending) {
  pending_row_ids_.grow(to_index(row_id) + 1);
  if (pending_row_ids_.contains(row_id) == is_pending) return;
  is_pending ? pending_row_ids_.insert(row_id) : pending_row_ids_.erase(row_id);
  is_pending ? ++pending_row_count_ : --pending_row_count_;
}

void PendingEpoch::remove_rows(std::span<const Id> ids) {
  if (ids.empty()) return;
  WriteRequest request{.removals = ids};
  writer_.write(request);
}

// The changes are taken before the snapshot, so the snapshot includes all of them. Any later write
// that it includes is reported by the next `take_changes`.
std::shared_ptr<const Snapshot> PendingEpoch::reconcile() {
  const ChangeFeed::Changes changes = feed_->take_changes();
  auto source = source_->get_snapshot();
  try {
    changes.is_incomplete ? compare_all_rows(*source->rows)
                          : compare_changed_rows(*source->rows, changes);
  } catch (...) {
    feed_->invalidate();
    throw;
  }
  published_count_ = pending_row_count_;
  return source;
}

void PendingEpoch::compare_all_rows(const RowTable& source) {
  pending_row_ids_ = {};
  pending_row_count_ = 0;
  source.for_each_row([&](Location location) { set_pending(source.get_row_id(location), true); });
  const auto target = writer_.get_snapshot()->rows;
  std::vector<Id> stale_ids;
  std::size_t current_block = 0;
  const ProgressPhase phase("comparing rows", target->get_block_limit());
  target->for_each_row([&](Location location) {
    if (std::exchange(current_block, get_block_number(location)) != get_block_number(location)) {
      phase.report(get_block_number(location));
      const Block& block = target->get_block(location);
      advise_memory({block.rescore, block.row_count * target->get_layout().rescore_bytes},
                    Advice::will_need);
    }
    Id id = target->read_id(location);
    if (const Location source_location = find_version(source, id, target->get_version(location));
        source_location != invalid_location) {
      return set_pending(source.get_row_id(source_location), false);
    }
    stale_ids.push_back(std::move(id));
    if (stale_ids.size() == removals_per_write) remove_rows(std::exchange(stale_ids, {}));
  });
  remove_rows(stale_ids);
}

void PendingEpoch::compare_changed_rows(const RowTable& source,
                                        const ChangeFeed::Changes& changes) {
  const auto target = writer_.get_snapshot()->rows;
  std::vector<Id> stale_ids;
  for (const Id& id : changes.removed_ids) {
    const Location location = target->find(id);
    if (location != invalid_location &&
        find_version(source, id, target->get_version(location)) == invalid_location)
      stale_ids.push_back(id);
  }
  remove_rows(stale_ids);
  for (const RowId row_id : changes.row_ids) {
    const Location location = source.locate(row_id);
    set_pending(row_id, location != invalid_location &&
                            find_version(*target, source.read_id(location),
                                         source.get_version(location)) == invalid_location);
  }
}

std::vector<Location> PendingEpoch::get_next_pending_rows(const RowTable& source,
                                                          std::size_t& cursor, std::size_t end,
                                                          std::size_t max_row_count,
                                                          std::size_t max_text_bytes) const {
  std::vector<Location> rows;
  for (std::size_t text_bytes = 0; rows.size() < max_row_count && text_bytes < max_text_bytes;) {
    const RowId row_id = pending_row_ids_.find_next(cursor);
    if (row_id == invalid_row_id || to_index(row_id) >= end) {
      cursor = end;
      break;
    }
    cursor = to_index(row_id) + 1;
    if (!source.is_live(row_id)) continue;
    rows.push_back(source.locate(row_id));
    const auto [text_start, text_end] =
        source.get_block(rows.back()).get_text_span(to_index(rows.back()), source.get_layout());
    text_bytes += text_end - text_start;
  }
  return rows;
}

void PendingEpoch::write_rows(const RowTable& source, std::span<const Location> rows,
                              std::span<const float> vectors,
                              std::span<const WriteRequest::NodeAssignment> node_assignments) {
  Batch batch{.vectors = vectors};
  WriteRequest request{
      .batch = &batch, .node_assignments = node_assignments, .source_counters = &source.counters};
  request.is_copy_of_stored_rows =
      true;  // `write_current_rows` validates the vectors of a migration.
  request.token_changes = compute_token_changes(writer_.get_snapshot()->rows->get_resume_tokens(),
                                                source.get_resume_tokens());
  for (const Location location : rows) {
    const Row row = source.read_row(location);
    batch.ids.push_back(row.read_id(source.counters.id_kind));
    batch.documents.emplace_back(row.read_document());
    batch.metadata.emplace_back(row.read_metadata());
    request.versions.push_back(row.get_version());
  }
  try {
    writer_.write(request);
  } catch (...) {
    feed_->invalidate();  // A cancelled write may have been committed.
    throw;
  }
  for (const Location location : rows) set_pending(source.get_row_id(location), false);
  published_count_ = pending_row_count_;
}

std::size_t PendingEpoch::write_current_rows(std::span<const Id> ids,
                                             std::span<const RowVersion> versions,
                                             std::span<const float> vectors) {
  check_vector_lengths(*writer_.get_snapshot()->vector_index.codebook, vectors);
  const auto source = reconcile();
  std::vector<Location> rows;
  std::vector<float> current_vectors;
  const std::size_t dim = get_settings().dim;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const Location location = find_version(*source->rows, ids[i], versions[i]);
    if (location == invalid_location) continue;
    rows.push_back(location);
    const auto vector = vectors.subspan(i * dim, dim);
    current_vectors.insert(current_vectors.end(), vector.begin(), vector.end());
  }
  write_rows(*source->rows, rows, current_vectors);
  return rows.size();
}

}  // namespace bitsieve
