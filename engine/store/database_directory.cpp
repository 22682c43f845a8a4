#include "engine/store/database_directory.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

namespace bitsieve {
namespace {

constexpr std::array<std::string_view, 8> kind_names{"manifest", "log",    "segment", "graph",
                                                     "codebook", "layers", "queries", "projection"};

}  // namespace

std::string FileName::to_string() const {
  return format_text("{}-{}{:08}", kind_names[std::to_underlying(kind) - 1],
                     get_epoch() == 0 ? "" : format_text("{}-", get_epoch()),
                     number - (get_epoch() << epoch_shift));
}

std::optional<FileName> FileName::parse(const std::string& text) {
  const std::size_t dash_index = text.find('-');
  const auto* kind = std::find(kind_names.begin(), kind_names.end(), text.substr(0, dash_index));
  if (dash_index == std::string::npos || kind == kind_names.end()) return std::nullopt;
  FileName name{static_cast<FileKind>(kind - kind_names.begin() + 1), 0};
  const char* const end = text.data() + text.size();
  if (const char* rest = std::from_chars(&text[dash_index + 1], end, name.number).ptr;
      rest != end) {
    const std::uint64_t epoch = name.number;
    std::from_chars(rest + 1, end, name.number);
    name.number |= epoch << epoch_shift;
  }
  return name.to_string() == text ? std::optional(name) : std::nullopt;
}

DatabaseDirectory::DatabaseDirectory(FileSystem& file_system, const Path& path,
                                     std::uint64_t database_id)
    : file_system_(&file_system),
      directory_(file_system.open_directory(path)),
      database_id_(database_id) {
  // Without a manifest, as in a repair, the permissions come from another file of the database.
  auto status = directory_->get_status(manifest_name_);
  if (!status) {
    if (const auto names = list_files(); !names.empty())
      status = directory_->get_status(names[0].to_string());
  }
  if (!status) return;
  file_permissions_ &= status->permissions | Permissions::owner_read | Permissions::owner_write;
}

std::pair<DatabaseDirectory, std::shared_ptr<void>> DatabaseDirectory::create_copy_destination(
    const Path& path) const {
  const auto throw_exists = [&] {
    throw_invalid_argument("{} already exists, and is not an empty directory", path.string());
  };
  if (file_system_->get_path_kind(path) == PathKind::file) throw_exists();
  const Permissions permissions = directory_->get_status(".").value_or(FileStatus{}).permissions;
  file_system_->create_directory(path, permissions | Permissions::owner_all);
  DatabaseDirectory destination(*file_system_, path);
  if (!destination.directory_->list_names().empty()) throw_exists();
  auto lock = destination.directory_->lock();
  if (!destination.directory_->list_names().empty()) throw_exists();
  // An existing destination keeps its permissions, so the files must not rely on them.
  destination.file_permissions_ = file_permissions_;
  if ((permissions & Permissions::group_exec) == Permissions::none) {
    destination.file_permissions_ &= ~Permissions::group_all;
  }
  if ((permissions & Permissions::others_exec) == Permissions::none) {
    destination.file_permissions_ &= ~Permissions::others_all;
  }
  return {std::move(destination), std::move(lock)};
}

void DatabaseDirectory::throw_stale_handle() const {
  throw_error(ErrorCode::stale_handle,
              "the database at {} was deleted, moved or replaced after this handle opened it: "
              "close this handle, and open it again",
              get_path().string());
}

std::unique_ptr<File> DatabaseDirectory::open_manifest() const {
  return directory_->open(manifest_name_, Access::read, file_permissions_);
}

void DatabaseDirectory::remove_database_files() const noexcept {
  try {
    directory_->remove(manifest_name_);
    directory_->remove(with_pending_manifest().manifest_name_);
    for (const FileName name : list_files()) remove(name);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The caller is already reporting a failure.
  }
}

DatabaseDirectory DatabaseDirectory::with_settings(const Settings& settings) const {
  DatabaseDirectory directory = *this;
  directory.database_id_ = settings.database_id;
  return directory;
}

DatabaseDirectory DatabaseDirectory::with_pending_manifest() const {
  DatabaseDirectory directory = *this;
  directory.manifest_name_ = "successor";
  return directory;
}

std::unique_ptr<File> DatabaseDirectory::open(FileName name, Access access) const {
  try {
    return directory_->open(name.to_string(), access, file_permissions_);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found) throw;
    if (!directory_->is_at_path()) throw_stale_handle();
    if (access == Access::create) throw;
    throw_error(ErrorCode::corruption, "{} is missing", get_file_path(name).string());
  }
}

SectionFile DatabaseDirectory::open_section_file(FileName name, MapMode mode) const {
  const auto file = open(name);
  make_header(name).verify_file(*file);
  return SectionFile(*file, mode);
}

SectionFileWriter DatabaseDirectory::create_section_file(FileName name) const {
  return {open(name, Access::create), make_header(name)};
}

void DatabaseDirectory::write_single_section(FileName name, Bytes section) const {
  SectionFileWriter file = create_section_file(name);
  file.append(section);
  file.finish();
}

std::uint64_t DatabaseDirectory::get_file_size(FileName name) const {
  return directory_->get_status(name.to_string()).value_or(FileStatus{}).size;
}

std::vector<FileName> DatabaseDirectory::list_files() const {
  std::vector<FileName> names;
  for (const std::string& text : directory_->list_names()) {
    if (const auto name = FileName::parse(text)) names.push_back(*name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

}  // namespace bitsieve
