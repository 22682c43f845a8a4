#include "engine/write/create.hpp"

#include "engine/base/process.hpp"
#include "engine/write/committer.hpp"

namespace bitsieve {

Path resolve_database_path(const Path& input_path) {
  if (input_path.empty() || input_path.native().find('\0') != std::string::npos) {
    throw_invalid_argument("the path is empty, or has a null character");
  }
  std::error_code error;
  Path path;
  for (const Path& component : std::filesystem::absolute(input_path, error)) {
    if (component != ".") path /= component;
    // Symbolic links are resolved only before a ".." component. The others stay unresolved, so that
    // a handle detects when one is redirected.
    if (component == ".." && !error) path = std::filesystem::weakly_canonical(path, error);
  }
  if (error) {
    throw_error(ErrorCode::io_error, "cannot resolve {}: {}", input_path.string(), error.message());
  }
  return path.has_filename() ? path : path.parent_path();
}

bool contains_database(const DatabaseDirectory& directory) {
  const auto names = directory.list_files();
  if (directory.has_manifest()) {
    std::array<char, 8> magic{};
    directory.open_manifest()->read_at(0, std::as_writable_bytes(std::span(magic)));
    if (!names.empty() || to_text_view(to_bytes(magic)) == "BITSIEVE") return true;
  }
  constexpr FileName first_log{FileKind::log, 1};
  for (const FileName name : names) {
    const bool is_from_creation =
        name == FileName{FileKind::manifest, 0} ||
        (name == first_log && directory.get_file_size(name) <= empty_log_bytes);
    if (is_from_creation) continue;
    if (directory.has_manifest()) return true;  // Another process has just created the database.
    throw_error(ErrorCode::corruption, "{} is missing", directory.get_manifest_path().string());
  }
  for (const std::string& name : directory.get_handle().list_names()) {
    if (FileName::parse(name) || name == "lost+found" || name.starts_with('.')) continue;
    if (name == "manifest" && !directory.list_files().empty()) return true;
    throw_invalid_argument("{} is not a Bitsieve database: it contains {}",
                           directory.get_path().string(), name);
  }
  return false;
}

DatabaseDirectory open_database_directory(FileSystem& file_system, const Path& path,
                                          const OpenOptions& options) {
  const bool may_create = options.dim && !options.readonly;
  const PathKind kind = file_system.get_path_kind(path);
  if (kind == PathKind::file) {
    throw_invalid_argument("{} is a file, but a Bitsieve database is a directory", path.string());
  }
  if (kind == PathKind::missing && may_create) file_system.create_directory(path, Permissions::all);
  if (kind == PathKind::directory || may_create) {
    DatabaseDirectory directory(file_system, path);
    if (contains_database(directory) || may_create) return directory;
  }
  throw_error(ErrorCode::not_found, "there is no database at {}{}", path.string(),
              options.readonly ? "" : "; set dim to create one");
}

void create_epoch_files(const DatabaseDirectory& directory, const Manifest& manifest,
                        const Projection* projection) {
  const DatabaseDirectory epoch_directory = directory.with_settings(manifest.settings);
  if (manifest.settings.uses_pca()) {
    ByteWriter bytes;
    projection->save(bytes);
    epoch_directory.write_single_section(manifest.get_projection_name(), bytes.get_bytes());
  }
  create_log(epoch_directory, manifest.first_log, manifest.settings);
  manifest.stage(epoch_directory);
  manifest.commit(epoch_directory);
}

void create_database(const DatabaseDirectory& directory, Settings settings,
                     const Projection* projection) {
  settings.database_id = generate_random_number();
  directory.sync_parent("a new database");
  create_epoch_files(directory, Manifest::make_initial(settings), projection);
}

}  // namespace bitsieve
