#pragma once

#include <memory>
#include <optional>
#include <string>

#include "engine/io/section_file.hpp"
#include "engine/schema/settings.hpp"

namespace bitsieve {

/// A file's epoch is its number shifted right by this many bits, so the files of two epochs can
/// share a directory.
inline constexpr unsigned epoch_shift = 40;

struct FileName {
  FileKind kind;
  std::uint64_t number;

  auto operator<=>(const FileName&) const = default;

  std::uint64_t get_epoch() const { return number >> epoch_shift; }
  std::string to_string() const;
  /// Returns nothing unless `text` names a database file. The engine never modifies other files.
  static std::optional<FileName> parse(const std::string& text);
};

/// The files of one database, by kind and number. Copies share one open directory.
class DatabaseDirectory {
 public:
  /// Opens the existing directory `path`. `database_id` is the id in the headers of its files. New
  /// files get the permissions of the manifest, if there is one.
  DatabaseDirectory(FileSystem& file_system, const Path& path, std::uint64_t database_id = 0);

  /// Creates the directory `path`, unless it exists and is empty, for a copy of this database.
  /// Neither the directory nor its files are accessible to a user who cannot access the original.
  /// Returns the directory and its writer lock.
  std::pair<DatabaseDirectory, std::shared_ptr<void>> create_copy_destination(
      const Path& path) const;

  /// Returns a copy that uses `settings.database_id` in file headers.
  DatabaseDirectory with_settings(const Settings& settings) const;
  /// Returns a copy whose manifest is that of the pending epoch.
  DatabaseDirectory with_pending_manifest() const;

  FileSystem& get_file_system() const { return *file_system_; }
  Directory& get_handle() const { return *directory_; }
  const Path& get_path() const { return directory_->get_path(); }
  Path get_file_path(FileName name) const { return get_path() / name.to_string(); }
  /// Returns the name of the committed manifest. A staged manifest has a numbered name until it is
  /// renamed to this.
  const char* get_manifest_name() const { return manifest_name_; }
  Path get_manifest_path() const { return get_path() / manifest_name_; }
  std::optional<FileStatus> get_manifest_status() const {
    return directory_->get_status(manifest_name_);
  }
  bool has_manifest() const { return get_manifest_status().has_value(); }
  /// Throws `not_found` if there is no manifest.
  std::unique_ptr<File> open_manifest() const;
  FileHeader make_header(FileName name) const { return {name.kind, database_id_, name.number}; }

  /// Opens the file `name`. Throws `corruption` if it is missing, unless `access` is `create`.
  std::unique_ptr<File> open(FileName name, Access access = Access::read) const;
  void remove(FileName name) const { directory_->remove(name.to_string()); }
  /// Removes both manifests and every numbered file. It stops silently at the first error.
  void remove_database_files() const noexcept;

  SectionFile open_section_file(FileName name, MapMode mode = MapMode::read) const;
  SectionFileWriter create_section_file(FileName name) const;
  /// Writes and syncs a file that has one section.
  void write_single_section(FileName name, Bytes section) const;

  /// Returns 0 for a missing file.
  std::uint64_t get_file_size(FileName name) const;
  /// Returns the sorted names of the numbered files of all epochs.
  std::vector<FileName> list_files() const;
  void sync(SyncReason reason) const { directory_->sync(reason); }
  void sync_parent(SyncReason reason) const { directory_->sync_parent(reason); }

  /// Throws `stale_handle`.
  [[noreturn]] void throw_stale_handle() const;

 private:
  FileSystem* file_system_;
  std::shared_ptr<Directory> directory_;
  std::uint64_t database_id_;
  const char* manifest_name_ = "manifest";
  Permissions file_permissions_ = default_file_permissions;
};

}  // namespace bitsieve
