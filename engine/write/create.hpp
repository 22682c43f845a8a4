#pragma once

#include "bitsieve/options.hpp"
#include "engine/quantize/projection.hpp"
#include "engine/store/manifest.hpp"

namespace bitsieve {

/// Returns `input_path` as an absolute path without a trailing separator, so that it stays valid if
/// the working directory changes.
Path resolve_database_path(const Path& input_path);

/// Returns whether `directory` contains a database. Returns false if it is empty, or has only the
/// files of an interrupted creation. Throws if it contains anything else.
bool contains_database(const DatabaseDirectory& directory);

/// Opens the directory of the database at `path`, creating it if `options` allow a new database.
/// Otherwise throws `not_found` if there is no database.
DatabaseDirectory open_database_directory(FileSystem& file_system, const Path& path,
                                          const OpenOptions& options);

/// Writes the projection of an epoch if it uses PCA, its first log, and then its manifest. The
/// manifest is last because it is the commit point: every file that it names must be durable first.
void create_epoch_files(const DatabaseDirectory& directory, const Manifest& manifest,
                        const Projection* projection);

/// Creates an empty database with `settings` and a new random `database_id`. `directory` must
/// exist, and must have no other writer.
void create_database(const DatabaseDirectory& directory, Settings settings,
                     const Projection* projection);

}  // namespace bitsieve
