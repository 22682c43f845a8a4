#include "engine/io/file_header.hpp"

#include "engine/base/checksum.hpp"

namespace bitsieve {
namespace {

struct StoredFileHeader {
  std::array<char, 8> magic{'B', 'I', 'T', 'S', 'I', 'E', 'V', 'E'};
  std::uint32_t version = 0;
  FileKind kind = FileKind::manifest;
  std::uint64_t database_id = 0;
  std::uint64_t number = 0;
  std::uint64_t checksum = 0;

  std::uint64_t compute_expected_checksum() const {
    return compute_checksum(value_to_bytes(*this).first(offsetof(StoredFileHeader, checksum)));
  }
};

StoredFileHeader read_stored_header(const File& file, std::uint64_t offset) {
  std::array<std::byte, FileHeader::encoded_bytes> bytes{};
  if (file.read_at(offset, bytes) != bytes.size())
    throw_corruption(file.get_path(), "it is too short");
  const auto stored_header = std::bit_cast<StoredFileHeader>(bytes);
  if (stored_header.magic != StoredFileHeader{}.magic ||
      stored_header.checksum != stored_header.compute_expected_checksum()) {
    throw_corruption(file.get_path(), "its header has an invalid magic number or checksum");
  }
  if (stored_header.version > format_version) {
    throw_error(ErrorCode::unsupported_version,
                "{} has format version {}, and this Bitsieve reads up to version {}",
                file.get_path().string(), stored_header.version, format_version);
  }
  return stored_header;
}

}  // namespace

std::array<std::byte, FileHeader::encoded_bytes> FileHeader::encode(std::uint32_t version) const {
  StoredFileHeader stored_header{
      .version = version, .kind = kind, .database_id = database_id, .number = number};
  stored_header.checksum = stored_header.compute_expected_checksum();
  return std::bit_cast<std::array<std::byte, encoded_bytes>>(stored_header);
}

FileHeader FileHeader::read(const File& file, std::uint64_t offset) {
  const StoredFileHeader stored_header = read_stored_header(file, offset);
  return {stored_header.kind, stored_header.database_id, stored_header.number};
}

std::uint32_t FileHeader::read_format_version(const File& file) {
  return read_stored_header(file, 0).version;
}

void FileHeader::verify_file(const File& file, std::uint64_t offset) const {
  if (read(file, offset) != *this) {
    throw_corruption(file.get_path(), "it was renamed, or belongs to another database");
  }
}

}  // namespace bitsieve
