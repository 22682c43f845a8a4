#pragma once

#include "bitsieve/migration.hpp"
#include "engine/epoch/epoch_manager.hpp"

/// The state changes of a migration. The caller must hold `EpochManager::claim_pending_epoch`.
namespace bitsieve {

/// Creates the pending epoch, or reopens a matching one. Returns its settings.
Settings begin_migration(EpochManager& epoch_manager, const MigrateOptions& options);

/// Opens the pending epoch of the migration in progress. Throws `invalid_argument` if there is
/// none, or if `expected_id` is set and differs from its `Settings::database_id`.
PendingEpoch& open_migration(EpochManager& epoch_manager, std::optional<std::uint64_t> expected_id);

/// See `Migration::pending`.
Pending read_pending_rows(PendingEpoch& pending_epoch, std::size_t max_row_count);

/// See `Migration::commit`.
void commit_migration(EpochManager& epoch_manager, PendingEpoch& pending_epoch);

}  // namespace bitsieve
