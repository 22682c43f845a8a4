#include "engine/epoch/rebuild.hpp"
#include "engine/maintenance/centroid_eraser.hpp"

namespace bitsieve {
namespace {

/// Rebuilds the database if `exceeds_codebook_capacity`, or if every row was deleted: the rebuild
/// then has no rows to copy, and lets the next batch choose the scale.
void replace_codebook(EpochManager& epoch_manager, std::size_t thread_count,
                      const std::stop_token& stop) {
  auto snapshot = epoch_manager.get_writer()->get_snapshot();
  const bool is_required = exceeds_codebook_capacity(*snapshot);
  if (!is_required && (snapshot->rows->size() > 0 || snapshot->vector_index.codebook->size() == 0))
    return;
  snapshot = nullptr;
  try {
    rebuild_database(epoch_manager, {.allow_loss = true}, thread_count, stop);
  } catch (const Error& error) {
    // A migration or another rebuild is in progress.
    if (error.code() != ErrorCode::invalid_argument) throw;
    if (!is_required) return;
    throw_invalid_argument(
        "the rows are compacted, but erasing a centroid of deleted rows needs a rebuild: {}",
        error.what());
  }
}

}  // namespace

void compact_database(EpochManager& epoch_manager, std::size_t thread_count,
                      const std::stop_token& stop) {
  epoch_manager.refresh_pending_row_count();
  // Repeats if an epoch switch occurs between the compactions of the current and the pending epoch.
  for (std::shared_ptr<EpochWriter> compacted_writer;
       compacted_writer != epoch_manager.get_writer();) {
    compacted_writer = epoch_manager.get_writer();
    {
      const auto lock = epoch_manager.lock_for_maintenance();
      epoch_manager.get_writer()->compact();
    }
    epoch_manager.compact_pending_epoch();
  }
  replace_codebook(epoch_manager, thread_count, stop);
}

}  // namespace bitsieve
