#include <utility>

#include "engine/base/progress_phase.hpp"
#include "engine/integrity/integrity.hpp"
#include "engine/store/manifest.hpp"
#include "engine/write/create.hpp"
#include "wal/format.hpp"

namespace bitsieve {
namespace {

/// An open source file, which stays readable even if a checkpoint removes it.
struct SourceFile {
  FileName name;
  std::unique_ptr<File> file;
  /// For a log, its sync watermark. It is read before `size`, so that it never claims that bytes
  /// beyond `size` are synced.
  std::optional<wal::SyncWatermark> watermark;
  std::uint64_t size;
};

SourceFile open_source_file(const DatabaseDirectory& directory, FileName name) {
  SourceFile source_file{name, directory.open(name), std::nullopt, 0};
  if (name.kind == FileKind::log)
    source_file.watermark = wal::SyncWatermark::read_unverified(*source_file.file);
  source_file.size = source_file.file->size();
  return source_file;
}

/// Opens the files of `manifest` and all its logs. The size of a log is read before the next log is
/// looked up, so if the copy of a log ends with a `CloseRecord`, the next log is included. The size
/// is read again after the next log's size, so if the copy of the next log has writes, the copy of
/// the earlier log ends with its `CloseRecord`.
std::vector<SourceFile> open_epoch_files(const DatabaseDirectory& directory,
                                         const Manifest& manifest) {
  std::vector<SourceFile> files;
  for (const FileName name : manifest.list_files())
    files.push_back(open_source_file(directory, name));
  FileName log{FileKind::log, manifest.first_log};
  do {
    files.push_back(open_source_file(directory, log));
    if (log.number > manifest.first_log) {
      files[files.size() - 2] = open_source_file(directory, {FileKind::log, log.number - 1});
    }
    ++log.number;
  } while (directory.get_handle().get_status(log.to_string()));
  return files;
}

/// The files of the current epoch and of any migration in progress, as of one point in time.
struct BackupSource {
  Manifest manifest;
  std::optional<Manifest> migration;
  std::vector<SourceFile> files;
};

BackupSource open_backup_source(const DatabaseDirectory& directory) {
  for (;;) {
    BackupSource source{Manifest::read(directory), read_migration_manifest(directory), {}};
    // A checkpoint or an epoch switch removes files, but only after it has replaced a manifest.
    const auto is_unchanged = [&] {
      const auto migration = read_migration_manifest(directory);
      const auto get_version = [](const Manifest& manifest) {
        return std::pair(manifest.settings.database_id, manifest.generation);
      };
      return migration.transform(get_version) == source.migration.transform(get_version) &&
             Manifest::read_generation(directory) == source.manifest.generation;
    };
    try {
      // The migration's files are opened first, so that its rows are never newer than the
      // database's.
      if (source.migration) source.files = open_epoch_files(directory, *source.migration);
      std::ranges::move(open_epoch_files(directory, source.manifest),
                        std::back_inserter(source.files));
      if (is_unchanged()) return source;
    } catch (const Error&) {
      if (is_unchanged()) throw;
    }
  }
}

/// Copies and syncs `source_file`, and adds the number of bytes copied to `copied_bytes`.
void copy_file(const SourceFile& source_file, const DatabaseDirectory& destination,
               const ProgressPhase& phase, std::size_t& copied_bytes) {
  const auto output_file = destination.open(source_file.name, Access::create);
  std::vector<std::byte> buffer(std::min<std::uint64_t>(source_file.size, 1 << 20));
  for (std::uint64_t offset = 0; offset < source_file.size; offset += buffer.size()) {
    const auto chunk =
        std::span(buffer).first(std::min<std::uint64_t>(buffer.size(), source_file.size - offset));
    phase.report(std::exchange(copied_bytes, copied_bytes + chunk.size()));
    output_file->write_at(offset, chunk.first(source_file.file->read_at(offset, chunk)));
  }
  if (source_file.watermark)
    output_file->write_at(wal::watermark_offset, value_to_bytes(*source_file.watermark));
  output_file->sync("a backup");
}

void write_manifest(const Manifest& manifest, const DatabaseDirectory& directory) {
  manifest.stage(directory.with_settings(manifest.settings));
  manifest.commit(directory);
}

}  // namespace

void backup_database(const DatabaseDirectory& source, const Path& destination) {
  const BackupSource backup_source = open_backup_source(source);
  const auto [target, lock] = source.create_copy_destination(resolve_database_path(destination));
  try {
    target.sync_parent("a backup");
    std::size_t total_bytes = 0;
    for (const SourceFile& file : backup_source.files) total_bytes += file.size;
    const ProgressPhase phase("copying bytes", total_bytes);
    std::size_t copied_bytes = 0;
    for (const SourceFile& file : backup_source.files) copy_file(file, target, phase, copied_bytes);
    // The database's manifest is written last, so that an incomplete backup cannot be opened.
    if (backup_source.migration)
      write_manifest(*backup_source.migration, target.with_pending_manifest());
    write_manifest(backup_source.manifest, target);
  } catch (...) {
    target.remove_database_files();
    throw;
  }
}

}  // namespace bitsieve
