#pragma once

#include "bitsieve/reports.hpp"
#include "engine/store/manifest.hpp"

/// Operations that use only the files of a database, and no state of an open handle. Verification
/// and backup take no lock on the source, and so do not block its writer.
namespace bitsieve {

/// Verifies the epoch that the manifest of `directory` describes.
VerifyReport verify_database(const DatabaseDirectory& directory);

/// Also verifies the new vectors of a migration in progress.
VerifyReport verify_with_migration(const DatabaseDirectory& directory);

/// See `Database::backup`.
void backup_database(const DatabaseDirectory& source, const Path& destination);

/// See `Database::repair`. It locks `source`.
RepairReport repair_database(const DatabaseDirectory& source, const Path& destination);

/// Returns the manifest of the migration in progress, or nothing if there is none.
std::optional<Manifest> read_migration_manifest(const DatabaseDirectory& directory);

}  // namespace bitsieve
