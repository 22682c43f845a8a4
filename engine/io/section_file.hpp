#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "engine/io/file_header.hpp"

namespace bitsieve {

/// The extent and checksum of one section. A section file is written once, and consists of a
/// FileHeader, the sections, and a table of these entries.
struct SectionEntry {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint64_t checksum = 0;
};

class SectionFileWriter {
 public:
  SectionFileWriter(std::unique_ptr<File> file, const FileHeader& header);

  /// Writes `section` at a 64-byte boundary, so that readers can use it directly from a mapping.
  void append(Bytes section);

  /// Completes the file, so that it can be opened. No section may follow.
  void write_table();

  /// Completes the file, unless `write_table` has, and syncs it. Returns its size.
  std::uint64_t finish();

 private:
  std::unique_ptr<File> file_;
  std::vector<SectionEntry> table_;
  std::uint64_t end_offset_ = FileHeader::encoded_bytes;
  bool has_table_ = false;
};

class SectionFile {
 public:
  /// The caller must verify the FileHeader.
  explicit SectionFile(const File& file, MapMode mode = MapMode::read);

  const Path& get_path() const { return path_; }
  std::uint32_t get_format_version() const { return format_version_; }
  std::size_t get_section_count() const { return table_.size(); }
  const Mapping& get_mapping() const { return mapping_; }

  /// Returns section `index`, verifying its checksum on every call.
  std::span<std::byte> read_section(std::size_t index) const;
  ByteReader open_section_reader(std::size_t index) const { return {read_section(index), path_}; }

 private:
  Path path_;
  Mapping mapping_;
  std::uint32_t format_version_ = 0;
  std::vector<SectionEntry> table_;
};

}  // namespace bitsieve
