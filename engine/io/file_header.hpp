#pragma once

#include <array>
#include <cstdint>

#include "engine/io/file_system.hpp"

namespace bitsieve {

inline constexpr std::uint32_t format_version = 2;

enum class FileKind : std::uint32_t {
  manifest = 1,
  log,
  segment,
  graph,
  codebook,
  layers,
  queries,
  projection
};

/// Identifies a file's kind, database and number. Its 40 bytes have the same layout in every format
/// version.
struct FileHeader {
  static constexpr std::size_t encoded_bytes = 40;

  FileKind kind = FileKind::manifest;
  /// Generated randomly when the database is created.
  std::uint64_t database_id = 0;
  std::uint64_t number = 0;

  bool operator==(const FileHeader&) const = default;

  std::array<std::byte, encoded_bytes> encode(std::uint32_t version = format_version) const;

  /// Throws `corruption`, or `unsupported_version` for an intact header from a newer format.
  static FileHeader read(const File& file, std::uint64_t offset = 0);

  /// Returns the format version in the header at the start of `file`. It throws as `read` does.
  static std::uint32_t read_format_version(const File& file);

  /// Throws as `read` does, and throws `corruption` if the header at `offset` differs from this
  /// one.
  void verify_file(const File& file, std::uint64_t offset = 0) const;
};

}  // namespace bitsieve
