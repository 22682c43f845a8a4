#include <format>
#include <limits>

#include "binary.hpp"
#include "row_reader.hpp"

namespace bitsieve::cli {
namespace {

/// The header that hnswlib's `saveIndex` writes. The elements follow, each with its base-layer
/// links, vector and label. Last come each element's upper-layer links, prefixed by their byte
/// count.
struct Header {
  std::uint64_t links_offset;
  std::uint64_t capacity;
  std::uint64_t element_count;
  std::uint64_t element_bytes;
  std::uint64_t label_offset;
  std::uint64_t vector_offset;
  std::int32_t top_layer;
  std::uint32_t entry_point;
  std::uint64_t max_upper_links;
  std::uint64_t max_base_links;
  std::uint64_t links_per_insert;
  double layer_factor;
  std::uint64_t ef_construction;
};
static_assert(sizeof(Header) == 96);

/// An element begins with a 16-bit count of its links, and then this byte of flags.
constexpr std::size_t flags_offset = 2;
constexpr char deleted_flag = 1;
constexpr std::uint64_t max_links = 65'535;

std::uint64_t get_link_list_bytes(std::uint64_t link_count) { return 4 + 4 * link_count; }

/// hnswlib's own loader is not used, because it validates little and loads the whole file.
class HnswlibReader final : public RowReader {
 public:
  HnswlibReader(const std::filesystem::path& path, const InputOptions& options)
      : RowReader(path, options, "element") {
    if (!source_.size()) source_.throw_file_error("is a pipe, but an hnswlib index must be a file");
    const std::string_view header_bytes = source_.take(sizeof(Header));
    require_valid(header_bytes.size() == sizeof(Header), "the header is truncated");
    header_ = load_prefix<Header>(header_bytes);
    check_header();
    check_upper_layers();
    source_.seek(sizeof(Header));
  }

 private:
  void require_valid(bool condition, const char* reason) const {
    if (!condition)
      source_.throw_file_error(std::format("is not a valid hnswlib index: {}", reason));
  }

  std::uint64_t get_vector_bytes() const { return header_.label_offset - header_.vector_offset; }

  void check_header() const {
    require_valid(header_.links_offset == 0 && header_.element_count <= header_.capacity &&
                      header_.max_base_links <= max_links && header_.max_upper_links <= max_links &&
                      header_.vector_offset == get_link_list_bytes(header_.max_base_links) &&
                      header_.element_bytes == header_.label_offset + sizeof(std::uint64_t),
                  "the header's fields are inconsistent");
    require_valid(get_vector_bytes() > 0 && get_vector_bytes() % sizeof(float) == 0 &&
                      get_vector_bytes() <= max_dim * sizeof(float),
                  "the vectors must have 1 to 16384 float32 components");
  }

  /// The format has no checksum, so this checks that the section sizes add up to the file size.
  void check_upper_layers() {
    const std::uint64_t size = source_.size().value_or(0);
    require_valid(header_.element_count <= size / header_.element_bytes, "the file is truncated");
    source_.seek(sizeof(Header) + header_.element_count * header_.element_bytes);
    for (std::uint64_t element = 0; element < header_.element_count; ++element) {
      const std::string_view size_field = source_.take(4);
      require_valid(size_field.size() == 4, "the file is truncated");
      const auto bytes = load_prefix<std::uint32_t>(size_field);
      require_valid(bytes % get_link_list_bytes(header_.max_upper_links) == 0,
                    "an upper-layer link list has an invalid size");
      source_.seek(source_.get_position() + bytes);
    }
    require_valid(source_.get_position() <= size, "the file is truncated");
    require_valid(source_.get_position() == size, "there is trailing data after the last element");
  }

  bool read(InputRow& row) override {
    while (next_element_ < header_.element_count) {
      row_number_ = next_element_++;
      const std::string_view element = take_row(source_, header_.element_bytes);
      if (load_prefix<std::uint16_t>(element) > header_.max_base_links ||
          (element[flags_offset] & ~deleted_flag) != 0) {
        throw RowError("the element has an invalid link count or flags");
      }
      if (element[flags_offset] == deleted_flag) continue;
      const auto label = load<std::uint64_t>(&element[header_.label_offset]);
      if (options_.id_kind == IdKind::string) {
        row.id = std::to_string(label);
      } else if (label <= std::numeric_limits<std::int64_t>::max()) {
        row.id = static_cast<std::int64_t>(label);
      } else {
        throw RowError("the label {} exceeds the largest integer id: pass --id-kind string", label);
      }
      load_floats(element.substr(header_.vector_offset, get_vector_bytes()), row.vector);
      return true;
    }
    return false;
  }

  Header header_{};
  std::uint64_t next_element_ = 0;
};

}  // namespace

std::unique_ptr<RowReader> open_hnswlib(const std::filesystem::path& path,
                                        const InputOptions& options, Format /*format*/) {
  return std::make_unique<HnswlibReader>(path, options);
}

}  // namespace bitsieve::cli
