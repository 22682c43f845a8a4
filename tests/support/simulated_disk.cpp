#include "tests/support/simulated_disk.hpp"

#include "engine/base/errors.hpp"
#include "engine/base/progress_phase.hpp"
#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

constexpr std::size_t sector_bytes = 512;

using Type = SimulatedDisk::Operation::Type;

[[noreturn]] void fail_operation(const Path& path) {
  throw_error(ErrorCode::io_error, "cannot write {}: the simulated disk is full or broken",
              path.string());
}

template <typename Entries>
void apply_change(const Entries& change, Entries& entries) {
  for (const auto& [name, inode] : change) {
    entries[name] = inode;
    if (!inode) entries.erase(name);
  }
}

/// Copies `bytes` to `sector`, and discards the part beyond the end of `file`.
void copy_sector(std::string& file, std::size_t sector, std::string_view bytes) {
  const std::size_t offset = sector * sector_bytes;
  if (offset < file.size()) bytes.copy(&file[offset], file.size() - offset);
}

}  // namespace

void SimulatedDisk::Inode::write(std::size_t offset, std::string_view bytes) {
  if (bytes.empty()) return;
  if (offset + bytes.size() > cached.size()) resize(offset + bytes.size());
  bytes.copy(&cached[offset], bytes.size());
  for (std::size_t sector = offset / sector_bytes; sector * sector_bytes < offset + bytes.size();
       ++sector) {
    dirty_sectors[sector].push_back(cached.substr(sector * sector_bytes, sector_bytes));
  }
}

void SimulatedDisk::Inode::resize(std::size_t size) {
  cached.resize(size);
  unsynced_sizes.push_back(size);
}

void SimulatedDisk::Inode::sync() {
  for (const std::size_t size : unsynced_sizes) durable.resize(size);
  for (const auto& [sector, versions] : dirty_sectors) {
    if (sector * sector_bytes < cached.size()) {
      copy_sector(durable, sector,
                  std::string_view(cached).substr(sector * sector_bytes, sector_bytes));
    }
  }
  dirty_sectors.clear();
  unsynced_sizes.clear();
}

void SimulatedDisk::DirectoryState::record_change(const Entries& entries) {
  apply_change(entries, cached);
  unsynced_changes.push_back(entries);
}

class SimulatedDisk::SimulatedFile final : public File {
 public:
  SimulatedFile(SimulatedDisk& disk, std::unique_ptr<File> wrapped, std::shared_ptr<Inode> inode)
      : disk_(disk), wrapped_(std::move(wrapped)), inode_(std::move(inode)) {}

  const Path& get_path() const override { return wrapped_->get_path(); }
  bool is_at_path() const override { return wrapped_->is_at_path(); }
  std::uint64_t size() const override { return wrapped_->size(); }
  std::size_t read_at(std::uint64_t offset, std::span<std::byte> buffer) const override {
    return wrapped_->read_at(offset, buffer);
  }
  Mapping map(std::uint64_t offset, std::size_t size, MapMode mode) const override {
    return wrapped_->map(offset, size, mode);
  }

  void write_at(std::uint64_t offset, Bytes bytes) override {
    const std::lock_guard lock(disk_.mutex_);
    const bool should_fail = disk_.intercept({Type::write, get_path()}) != Outcome::succeed;
    if (should_fail)
      bytes = bytes.first(disk_.random_() % (bytes.size() + 1) / sector_bytes * sector_bytes);
    wrapped_->write_at(offset, bytes);
    inode_->write(offset, to_text_view(bytes));
    if (should_fail) fail_operation(get_path());
  }

  void truncate(std::uint64_t size) override {
    const std::lock_guard lock(disk_.mutex_);
    disk_.check_operation({Type::truncate, get_path()});
    wrapped_->truncate(size);
    inode_->resize(size);
  }

  void sync(SyncReason reason) override {
    const std::lock_guard lock(disk_.mutex_);
    const Outcome outcome = disk_.intercept({Type::sync, get_path(), reason});
    if (outcome == Outcome::succeed) inode_->sync();
    if (outcome == Outcome::fail) {
      std::erase_if(inode_->dirty_sectors, [&](const auto&) { return disk_.random_() % 4 != 0; });
    }
    if (outcome == Outcome::fail || outcome == Outcome::kill_process) fail_operation(get_path());
  }

 private:
  SimulatedDisk& disk_;
  std::unique_ptr<File> wrapped_;
  std::shared_ptr<Inode> inode_;
};

SimulatedDisk::SimulatedDisk(Path root, const Image& image, std::uint64_t seed)
    : root_(std::move(root)), random_(seed) {
  write_directory(root_, {});
  for (const auto& [directory_name, files] : image) {
    write_directory(root_ / directory_name, files);
    DirectoryState& directory = directories_[directory_name];
    for (const auto& [name, bytes] : files) {
      directory.cached[name] = std::make_shared<Inode>(Inode{bytes, bytes, {}, {}});
    }
    directory.durable = directory.cached;
    directory.exists_durably = true;
  }
}

SimulatedDisk::Outcome SimulatedDisk::intercept(const Operation& operation) const {
  const CallbackScope scope;
  return on_operation(operation);
}

bool SimulatedDisk::check_operation(const Operation& operation) {
  const Outcome outcome = intercept(operation);
  if (outcome == Outcome::fail || outcome == Outcome::kill_process) fail_operation(operation.path);
  return outcome == Outcome::succeed;
}

// One dirty sector in `fault_period` is stale, garbled or dropped.
std::string SimulatedDisk::make_torn_contents(const Inode& inode, std::size_t fault_period) {
  std::string bytes = inode.durable;
  if (!inode.unsynced_sizes.empty() && random_() % 4 != 0) {
    bytes.resize(random_() % 2 == 0
                     ? inode.unsynced_sizes.back()
                     : inode.unsynced_sizes[random_() % inode.unsynced_sizes.size()]);
  }
  for (const auto& [sector, versions] : inode.dirty_sectors) {
    if (random_() % fault_period != 0) {
      copy_sector(bytes, sector, versions.back());
    } else if (const auto fault_kind = random_() % 3; fault_kind == 0) {
      copy_sector(bytes, sector, versions[random_() % versions.size()]);
    } else if (fault_kind == 1) {
      std::string garbage(sector_bytes, '\0');
      for (char& byte : garbage) byte = static_cast<char>(random_());
      copy_sector(bytes, sector, garbage);
    }
  }
  return bytes;
}

SimulatedDisk::Image SimulatedDisk::make_power_failure_image() {
  const std::lock_guard lock(mutex_);
  Image image;
  for (const auto& [directory_name, directory] : directories_) {
    if (!directory.exists_durably && random_() % 2 == 0) continue;
    Entries entries = directory.durable;
    for (const Entries& change : directory.unsynced_changes) {
      if (random_() % 2 == 0) apply_change(change, entries);
    }
    auto& files = image[directory_name];
    for (const auto& [name, inode] : entries) {
      files[name] =
          make_torn_contents(*inode, std::array<std::size_t, 4>{1, 4, 24, 10'000}[random_() % 4]);
    }
  }
  return image;
}

class SimulatedDisk::SimulatedDirectory final : public Directory {
 public:
  SimulatedDirectory(SimulatedDisk& disk, const Path& path)
      : disk_(disk), wrapped_(get_system_file_system().open_directory(path)) {}

  const Path& get_path() const override { return wrapped_->get_path(); }
  bool is_at_path() const override { return wrapped_->is_at_path(); }
  std::optional<FileStatus> get_status(const std::string& name) const override {
    return wrapped_->get_status(name);
  }
  std::vector<std::string> list_names() const override { return wrapped_->list_names(); }
  std::uint64_t get_free_bytes() const override { return disk_.free_bytes; }
  std::shared_ptr<void> lock() override { return wrapped_->lock(); }

  std::unique_ptr<File> open(const std::string& name, Access access,
                             Permissions permissions) override {
    if (access == Access::read) return wrapped_->open(name, access, permissions);
    const std::lock_guard lock(disk_.mutex_);
    if (access == Access::create) disk_.check_operation({Type::create, get_path() / name});
    auto file = wrapped_->open(name, access, permissions);
    if (!get_state().cached.contains(name))
      get_state().record_change({{name, std::make_shared<Inode>()}});
    const auto inode = get_state().cached.at(name);
    if (access == Access::create) inode->resize(0);
    return std::make_unique<SimulatedFile>(disk_, std::move(file), inode);
  }

  void write_externally(const std::string& name, const std::function<void()>& write) override {
    const std::lock_guard lock(disk_.mutex_);
    const bool should_fail = disk_.intercept({Type::write, get_path() / name}) != Outcome::succeed;
    if (should_fail && disk_.random_() % 2 == 0) fail_operation(get_path() / name);
    write();
    Inode& inode = *get_state().cached.at(name);
    const std::string contents = read_file(get_path() / name);
    for (std::size_t offset = 0; offset < contents.size(); offset += sector_bytes) {
      const auto sector = std::string_view(contents).substr(offset, sector_bytes);
      if (offset >= inode.cached.size() ||
          inode.cached.compare(offset, sector_bytes, sector) != 0) {
        inode.write(offset, sector);
      }
    }
    if (should_fail) fail_operation(get_path() / name);
  }

  void rename(const std::string& from, const std::string& to) override {
    const std::lock_guard lock(disk_.mutex_);
    disk_.check_operation({Type::rename, get_path() / from});
    wrapped_->rename(from, to);
    get_state().record_change({{from, nullptr}, {to, get_state().cached.at(from)}});
  }

  void remove(const std::string& name) override {
    const std::lock_guard lock(disk_.mutex_);
    disk_.check_operation({Type::remove, get_path() / name});
    wrapped_->remove(name);
    get_state().record_change({{name, nullptr}});
  }

  void sync(SyncReason reason) override {
    const std::lock_guard lock(disk_.mutex_);
    if (!disk_.check_operation({Type::sync_directory, get_path(), reason})) return;
    get_state().durable = get_state().cached;
    get_state().unsynced_changes.clear();
  }

  void sync_parent(SyncReason reason) override {
    const std::lock_guard lock(disk_.mutex_);
    if (!disk_.check_operation({Type::sync_directory, get_path().parent_path(), reason})) return;
    for (auto& [name, state] : disk_.directories_) state.exists_durably = true;
  }

 private:
  DirectoryState& get_state() const { return disk_.directories_.at(get_path().filename()); }

  SimulatedDisk& disk_;
  std::shared_ptr<Directory> wrapped_;
};

void SimulatedDisk::create_directory(const Path& path, Permissions permissions) {
  const std::lock_guard lock(mutex_);
  check_operation({Type::create, path});
  get_system_file_system().create_directory(path, permissions);
  directories_.try_emplace(path.filename());
}

std::shared_ptr<Directory> SimulatedDisk::open_directory(const Path& path) {
  return std::make_shared<SimulatedDirectory>(*this, path);
}

}  // namespace bitsieve::test
