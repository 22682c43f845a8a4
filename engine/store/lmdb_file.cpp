#include "engine/store/lmdb_file.hpp"

#include <fcntl.h>
#include <lmdb.h>
#include <sys/stat.h>

#include <bit>

#include "engine/base/checksum.hpp"
#include "engine/base/pages.hpp"
#include "engine/base/progress_phase.hpp"
#include "engine/io/descriptor.hpp"

namespace bitsieve {
namespace {

constexpr unsigned common_lmdb_flags = MDB_NOSUBDIR | MDB_NOLOCK | MDB_NOTLS;
/// LMDB keeps a transaction's dirty pages on the heap, so the writer commits at this size.
constexpr std::size_t max_transaction_bytes = std::size_t{4} << 20;

/// The start of each LMDB key. The label follows it.
struct [[gnu::packed]] KeyHeader {
  SegmentSection section;
  /// Big-endian, so that keys sort in the order written.
  std::uint32_t ordinal;
  std::uint32_t size;
  std::uint64_t checksum;
};

/// The file ends with the page numbers of its B-tree pages, this trailer, and the FileHeader.
struct Trailer {
  std::uint64_t page_bytes;
  std::uint64_t page_count;
  std::uint64_t tree_page_count;
  /// Covers the B-tree pages, their page numbers, and the fields above.
  std::uint64_t checksum;
};

/// The start of every page in LMDB 0.9.
struct PageHeader {
  static constexpr std::uint16_t overflow_flag = 0x04;

  std::uint64_t page_number;
  std::uint16_t unused;
  std::uint16_t flags;
  std::uint32_t overflow_page_count;
};

std::uint64_t compute_tree_checksum(const File& file, const Trailer& trailer,
                                    std::span<const std::uint64_t> tree_page_numbers) {
  std::uint64_t checksum = compute_checksum(
      to_bytes(tree_page_numbers),
      compute_checksum(value_to_bytes(trailer).first(offsetof(Trailer, checksum))));
  std::vector<std::byte> page(trailer.page_bytes);
  for (const std::uint64_t page_number : tree_page_numbers) {
    if (page_number >= trailer.page_count)
      throw_corruption(file.get_path(), "its trailer is malformed");
    file.read_at(page_number * page.size(), page);
    checksum = compute_checksum(page, checksum);
  }
  return checksum;
}

std::vector<std::uint64_t> find_tree_pages(const File& file, const Trailer& trailer) {
  std::vector<std::uint64_t> tree_page_numbers;
  for (std::uint64_t page_number = 0; page_number < trailer.page_count;) {
    PageHeader page{};
    file.read_at(page_number * trailer.page_bytes, std::as_writable_bytes(std::span(&page, 1)));
    if ((page.flags & PageHeader::overflow_flag) != 0 && page.overflow_page_count > 0) {
      page_number += page.overflow_page_count;
    } else {
      tree_page_numbers.push_back(page_number++);
    }
  }
  return tree_page_numbers;
}

std::unique_ptr<MDB_env, LmdbCloser> create_environment() {
  MDB_env* environment = nullptr;
  if (mdb_env_create(&environment) != 0) throw std::bad_alloc();
  return std::unique_ptr<MDB_env, LmdbCloser>(environment);
}

/// Opens `file` again through LMDB, which takes only a path. Returns LMDB's status.
int open_environment(MDB_env* environment, const DatabaseDirectory& directory, const File& file,
                     unsigned flags) {
  const auto check_path = [&] {
    if (file.is_at_path()) return;
    if (!directory.get_handle().is_at_path()) directory.throw_stale_handle();
    throw_error(ErrorCode::corruption, "{} is missing", file.get_path().string());
  };
  check_path();
  const StandardDescriptorGuard guard;
  const int status =
      mdb_env_open(environment, file.get_path().c_str(), common_lmdb_flags | flags, 0600);
  // LMDB does not set close-on-exec on its data file.
  if (int descriptor = -1; status == 0 && mdb_env_get_fd(environment, &descriptor) == 0) {
    ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  }
  check_path();
  return status;
}

MDB_val to_lmdb_value(Bytes bytes) { return {bytes.size(), const_cast<std::byte*>(bytes.data())}; }
Bytes get_lmdb_bytes(MDB_val value) {
  return {static_cast<std::byte*>(value.mv_data), value.mv_size};
}

}  // namespace

void LmdbCloser::operator()(MDB_env* environment) const { mdb_env_close(environment); }
void LmdbCloser::operator()(MDB_txn* transaction) const { mdb_txn_abort(transaction); }

LmdbWriter::LmdbWriter(const DatabaseDirectory& directory, FileName name)
    : directory_(directory),
      name_(name),
      file_(directory.open(name, Access::create)),
      environment_(create_environment()) {
  directory.get_handle().write_externally(name.to_string(), [&] {
    check_status(open_environment(environment_.get(), directory, *file_, MDB_NOSYNC));
  });
  MDB_stat status{};
  check_status(mdb_env_stat(environment_.get(), &status));
  page_bytes_ = status.ms_psize;
}

void LmdbWriter::check_status(int status) const {
  if (status == 0) return;
  // LMDB reports a short write as EIO. Extending the file, which is discarded anyway, throws the
  // actual cause, such as a full disk.
  if (status == EIO) file_->write_at(file_->size(), std::vector<std::byte>(max_transaction_bytes));
  throw_error(ErrorCode::io_error, "cannot write {}: {}", file_->get_path().string(),
              mdb_strerror(status));
}

void LmdbWriter::append(SegmentSection section, Bytes label, Bytes value) {
  // LMDB stores a value larger than half a page in overflow pages, where it is aligned.
  const std::size_t stored_bytes = std::max(value.size(), page_bytes_ / 2 + 1);
  if (uncommitted_bytes_ + stored_bytes > max_transaction_bytes) commit();
  if (!transaction_) {
    MDB_envinfo info{};
    check_status(mdb_env_info(environment_.get(), &info));
    const std::size_t required_bytes =
        info.me_last_pgno * page_bytes_ + stored_bytes + 4 * max_transaction_bytes;
    if (required_bytes > info.me_mapsize) {
      check_status(
          mdb_env_set_mapsize(environment_.get(), round_up(2 * required_bytes, page_bytes_)));
    }
    MDB_txn* raw_transaction = nullptr;
    check_status(mdb_txn_begin(environment_.get(), nullptr, 0, &raw_transaction));
    transaction_.reset(raw_transaction);
  }
  MDB_dbi table = 0;
  check_status(mdb_dbi_open(transaction_.get(), nullptr, 0, &table));

  ByteWriter key;
  key.write_value(KeyHeader{section, std::byteswap(value_count_++),
                            static_cast<std::uint32_t>(value.size()), compute_checksum(value)});
  key.write_bytes(label);
  MDB_val key_value = to_lmdb_value(key.get_bytes());
  MDB_val reserved_value{stored_bytes, nullptr};
  check_status(
      mdb_put(transaction_.get(), table, &key_value, &reserved_value, MDB_APPEND | MDB_RESERVE));
  auto* const start = static_cast<std::byte*>(reserved_value.mv_data);
  std::fill(std::copy(value.begin(), value.end(), start), start + stored_bytes, std::byte{0});
  uncommitted_bytes_ += stored_bytes;
}

void LmdbWriter::commit() {
  if (!transaction_) return;
  directory_.get_handle().write_externally(
      name_.to_string(), [&] { check_status(mdb_txn_commit(transaction_.release())); });
  uncommitted_bytes_ = 0;
}

void LmdbWriter::finish() {
  commit();
  MDB_envinfo info{};
  check_status(mdb_env_info(environment_.get(), &info));
  environment_.reset();

  Trailer trailer{page_bytes_, info.me_last_pgno + 1, 0, 0};
  const std::uint64_t end_offset = trailer.page_count * trailer.page_bytes;
  file_->truncate(end_offset);
  const auto tree_page_numbers = find_tree_pages(*file_, trailer);
  trailer.tree_page_count = tree_page_numbers.size();
  trailer.checksum = compute_tree_checksum(*file_, trailer, tree_page_numbers);
  ByteWriter tail;
  tail.write_bytes(to_bytes(tree_page_numbers));
  tail.write_value(trailer);
  tail.write_value(directory_.make_header(name_).encode());
  file_->write_at(end_offset, tail.get_bytes());
  file_->sync("its contents");
}

LmdbFile::LmdbFile(const DatabaseDirectory& directory, FileName name)
    : path_(directory.get_file_path(name)), environment_(create_environment()) {
  const auto file = directory.open(name);
  verify_trailer(*file, directory.make_header(name));
  // Without an explicit map size, LMDB maps the size that the writer reserved.
  int status = mdb_env_set_mapsize(environment_.get(), size_);
  if (status == 0) {
    status = open_environment(environment_.get(), directory, *file, MDB_RDONLY | MDB_NORDAHEAD);
  }
  if (status != 0) {
    throw_error(ErrorCode::io_error, "cannot open {}: {}", path_.string(), mdb_strerror(status));
  }
  load_value_table();
}

void LmdbFile::verify_trailer(const File& file, const FileHeader& header) {
  size_ = file.size();
  if (size_ < sizeof(Trailer) + FileHeader::encoded_bytes)
    throw_corruption(path_, "it is too short");
  header.verify_file(file, size_ - FileHeader::encoded_bytes);
  const std::uint64_t trailer_offset = size_ - FileHeader::encoded_bytes - sizeof(Trailer);
  Trailer trailer{};
  file.read_at(trailer_offset, std::as_writable_bytes(std::span(&trailer, 1)));
  if (trailer.page_bytes < 512 || trailer.page_bytes > 65'536 ||
      trailer.page_count > trailer_offset / trailer.page_bytes ||
      trailer.tree_page_count > trailer.page_count ||
      trailer.page_count * trailer.page_bytes + trailer.tree_page_count * 8 != trailer_offset) {
    throw_corruption(path_, "its length does not match its trailer");
  }
  std::vector<std::uint64_t> tree_page_numbers(trailer.tree_page_count);
  file.read_at(trailer.page_count * trailer.page_bytes,
               std::as_writable_bytes(std::span(tree_page_numbers)));
  if (compute_tree_checksum(file, trailer, tree_page_numbers) != trailer.checksum)
    throw_corruption(path_, "its B-tree fails its checksum");
}

void LmdbFile::load_value_table() {
  const auto check_status = [this](int status) {
    if (status == ENOMEM) throw std::bad_alloc();
    if (status != 0) throw_corruption(path_, "{}", mdb_strerror(status));
  };
  MDB_txn* raw_transaction = nullptr;
  check_status(mdb_txn_begin(environment_.get(), nullptr, MDB_RDONLY, &raw_transaction));
  // The file is immutable, so pointers into its mapping remain valid after the transaction ends.
  const std::unique_ptr<MDB_txn, LmdbCloser> transaction(raw_transaction);
  MDB_dbi table = 0;
  check_status(mdb_dbi_open(raw_transaction, nullptr, 0, &table));
  MDB_cursor* raw_cursor = nullptr;
  check_status(mdb_cursor_open(raw_transaction, table, &raw_cursor));
  const std::unique_ptr<MDB_cursor, void (*)(MDB_cursor*)> cursor(raw_cursor, mdb_cursor_close);
  MDB_val key{};
  MDB_val value{};
  for (int status = 0;
       (status = mdb_cursor_get(raw_cursor, &key, &value, MDB_NEXT)) != MDB_NOTFOUND;) {
    check_status(status);
    ByteReader in(get_lmdb_bytes(key), path_);
    const auto header = in.read_value<KeyHeader>();
    const auto section = std::to_underlying(header.section);
    in.require(section < sections_.size() && header.size <= value.mv_size &&
                   reinterpret_cast<std::uintptr_t>(value.mv_data) % 16 == 0,
               "a key is malformed");
    sections_[section].emplace_back(in.get_remaining_bytes(),
                                    get_lmdb_bytes(value).first(header.size),
                                    std::uint64_t{header.checksum});
  }
}

Bytes LmdbFile::read(const Value& value) const {
  if (!value.is_verified_.load(std::memory_order_relaxed)) {
    advise_memory(value.bytes_, Advice::will_need);
    if (compute_checksum(value.bytes_) != value.checksum_)
      throw_corruption(path_, "a value fails its checksum");
    value.is_verified_.store(true, std::memory_order_relaxed);
  }
  return value.bytes_;
}

Bytes LmdbFile::read_single_value(SegmentSection section) const {
  if (get_values(section).size() != 1) throw_corruption(path_, "a section is missing");
  return read(get_values(section)[0]);
}

bool LmdbFile::is_truncated() const noexcept {
  int descriptor = -1;
  struct stat status{};
  return mdb_env_get_fd(environment_.get(), &descriptor) != 0 ||
         ::fstat(descriptor, &status) != 0 || std::cmp_less(status.st_size, size_);
}

void LmdbFile::verify_all_values() const {
  const ProgressPhase phase("checking bytes", size_);
  std::size_t checked_bytes = 0;
  for (const auto& section : sections_) {
    for (const Value& value : section) phase.report(checked_bytes += read(value).size());
  }
}

}  // namespace bitsieve
