#include "engine/io/section_file.hpp"

#include "engine/base/checksum.hpp"

namespace bitsieve {
namespace {

constexpr std::size_t section_alignment = 64;

struct Footer {
  std::uint64_t section_count = 0;
  std::uint64_t table_checksum = 0;
};

}  // namespace

SectionFileWriter::SectionFileWriter(std::unique_ptr<File> file, const FileHeader& header)
    : file_(std::move(file)) {
  file_->write_at(0, header.encode());
}

void SectionFileWriter::append(Bytes section) {
  const std::uint64_t offset = round_up(end_offset_, section_alignment);
  file_->write_at(offset, section);
  table_.push_back({offset, section.size(), compute_checksum(section)});
  end_offset_ = offset + section.size();
}

void SectionFileWriter::write_table() {
  ByteWriter tail;
  tail.write_bytes(to_bytes(table_));
  tail.write_value(Footer{table_.size(), compute_checksum(to_bytes(table_))});
  file_->write_at(end_offset_, tail.get_bytes());
  end_offset_ += tail.size();
  has_table_ = true;
}

std::uint64_t SectionFileWriter::finish() {
  if (!has_table_) write_table();
  file_->sync("its contents");
  return end_offset_;
}

SectionFile::SectionFile(const File& file, MapMode mode)
    : path_(file.get_path()), mapping_(file.map(0, file.size(), mode)) {
  const Bytes file_bytes = mapping_.bytes;
  if (file_bytes.size() < FileHeader::encoded_bytes + sizeof(Footer))
    throw_corruption(path_, "it is too short");
  format_version_ = FileHeader::read_format_version(file);
  const Bytes body = file_bytes.first(file_bytes.size() - sizeof(Footer));
  const auto footer = load_value<Footer>(file_bytes.last(sizeof(Footer)).data());
  if (footer.section_count > body.size() / sizeof(SectionEntry) ||
      compute_checksum(body.last(footer.section_count * sizeof(SectionEntry))) !=
          footer.table_checksum) {
    throw_corruption(path_, "its section table fails its checksum");
  }
  ByteReader table(body.last(footer.section_count * sizeof(SectionEntry)), path_);
  while (!table.get_remaining_bytes().empty()) {
    const auto entry = table.read_value<SectionEntry>();
    table.require(entry.offset % section_alignment == 0 && entry.offset <= body.size() &&
                      entry.size <= body.size() - entry.offset,
                  "a section is misaligned or extends past the end of the file");
    table_.push_back(entry);
  }
}

std::span<std::byte> SectionFile::read_section(std::size_t index) const {
  if (index >= table_.size()) throw_corruption(path_, "section {} is missing", index);
  const auto bytes = mapping_.bytes.subspan(table_[index].offset, table_[index].size);
  if (compute_checksum(bytes) != table_[index].checksum)
    throw_corruption(path_, "section {} fails its checksum", index);
  return bytes;
}

}  // namespace bitsieve
