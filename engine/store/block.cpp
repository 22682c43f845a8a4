#include "engine/store/block.hpp"

#include <atomic>

#include "engine/base/checksum.hpp"

namespace bitsieve {
namespace {

constexpr std::uint64_t sign_bit = std::uint64_t{1} << 63;

/// Precedes a row's string id, metadata and document. A row with none of them has no TextHeader.
struct TextHeader {
  /// Each `_size` member is the field's length plus one, or 0 if the field is absent.
  std::uint32_t id_size;
  std::uint32_t metadata_size;
  std::uint32_t document_size;
  std::uint32_t metadata_checksum;
  std::uint32_t document_checksum;
};

static_assert(sizeof(TextHeader) == text_header_bytes);

/// The checksum depends on `key`, so it also detects intact bytes that belong to another row.
std::uint32_t compute_row_checksum(Bytes bytes, RowKey key = 0) {
  return get_kernels().compute_row_checksum(bytes.data(), bytes.size()) ^
         static_cast<std::uint32_t>(mix_hash(key));
}

/// Never returns 0, which marks a row without text.
std::uint32_t compute_text_checksum(Bytes bytes, RowKey key) {
  return compute_row_checksum(bytes, key) | 1;
}

}  // namespace

RowKey compute_row_key(const Id& id) {
  if (const auto* number = std::get_if<std::int64_t>(&id)) {
    return static_cast<std::uint64_t>(*number) ^ sign_bit;
  }
  return compute_checksum(to_bytes(std::get<std::string>(id)));
}

std::int64_t to_integer_id(RowKey key) { return static_cast<std::int64_t>(key ^ sign_bit); }

RowMask RowMask::make_prefix(std::size_t row_count) {
  RowMask mask;
  for (std::size_t i = 0; 64 * i < row_count; ++i) {
    mask.words[i] =
        row_count >= 64 * (i + 1) ? ~std::uint64_t{0} : (std::uint64_t{1} << row_count % 64) - 1;
  }
  return mask;
}

std::size_t RowMask::count() const {
  std::size_t count = 0;
  for (const std::uint64_t word : words) count += std::popcount(word);
  return count;
}

Block Block::from_bytes(Bytes bytes, std::size_t row_count, const RowLayout& layout,
                        const Path& file) {
  if (row_count == 0 || row_count > max_block_rows ||
      layout.get_text_offset(row_count) > bytes.size() || bytes.size() >> 32 != 0 ||
      reinterpret_cast<std::uintptr_t>(bytes.data()) % alignof(float) != 0) {
    throw_corruption(file, "a block of rows is malformed");
  }
  static std::atomic<std::uint64_t> last_serial{0};
  return {bytes.data(),
          &bytes[layout.get_rescore_offset(0)],
          view_as<RowId>(bytes.subspan(layout.get_row_ids_offset(row_count))).data(),
          &file,
          static_cast<std::uint32_t>(bytes.size()),
          static_cast<std::uint32_t>(row_count),
          RowMask::make_prefix(row_count),
          invalid_row_id,
          ++last_serial};
}

Row::Row(const Block* block, std::size_t index, const RowLayout* layout, const std::byte* rescore)
    : block_(block),
      layout_(layout),
      index_(index),
      rescore_(rescore != nullptr ? rescore : block->rescore + index * layout->rescore_bytes),
      header_(load_value<RowHeader>(rescore_)) {}

Row::Row(const Block& block, std::size_t index, const RowLayout& layout,
         const std::byte* rescore_copy)
    : Row(&block, index, &layout, rescore_copy) {
  if (compute_row_checksum(
          Bytes(rescore_, layout.rescore_bytes).subspan(sizeof header_.checksum)) !=
      header_.checksum) {
    throw_checksum_mismatch("rescore vector");
  }
}

Row Row::make_unverified(const Block& block, std::size_t index, const RowLayout& layout) {
  return {&block, index, &layout, nullptr};
}

void Row::throw_checksum_mismatch(const char* part_name) const {
  throw_corruption(*block_->file, "a row's {} fails its checksum", part_name);
}

RescoreVector Row::get_rescore_vector() const {
  return {header_.factors, header_.norm, rescore_ + sizeof(RowHeader)};
}

Bytes Row::read_original_bytes() const {
  const Bytes bytes(block_->data + layout_->get_original_offset(block_->row_count, index_),
                    layout_->original_bytes);
  if (compute_row_checksum(bytes, get_key()) != header_.original_checksum)
    throw_checksum_mismatch("vector");
  return bytes;
}

std::span<const float> Row::read_vector(const Codebook& codebook,
                                        std::vector<float>& scratch) const {
  const Encoding& encoding = layout_->encoding;
  if (encoding.originals != Originals::none)
    return read_original(encoding, read_original_bytes(), scratch);
  // A row from `make_unverified` reaches this point, so construct a verified one.
  const RescoreVector rescore_vector =
      Row(*block_, index_, *layout_, rescore_).get_rescore_vector();
  scratch.resize(encoding.dim + encoding.get_padded_dim());
  float* const point = &scratch[encoding.dim];
  decode_rescore_vector(codebook, rescore_vector, point);
  codebook.restore(point, rescore_vector.norm, scratch.data());
  return std::span(scratch).first(encoding.dim);
}

std::pair<std::size_t, std::size_t> Block::get_text_span(std::size_t index,
                                                         const RowLayout& layout) const {
  const std::byte* text_ends = data + layout.get_text_ends_offset(row_count);
  return {index == 0 ? 0 : load_value<std::uint32_t>(text_ends + 4 * (index - 1)),
          load_value<std::uint32_t>(text_ends + 4 * index)};
}

Bytes Row::get_text_bytes() const {
  const auto [begin, end] = block_->get_text_span(index_, *layout_);
  const Bytes text_column =
      Bytes(block_->data, block_->byte_count).subspan(layout_->get_text_offset(block_->row_count));
  if (begin > end || end > text_column.size()) throw_checksum_mismatch("text");
  return text_column.subspan(begin, end - begin);
}

Row::Text Row::read_text() const {
  if (header_.text_checksum == 0) return {};
  const Bytes bytes = get_text_bytes();
  ByteReader in(bytes, *block_->file);
  const auto read_field = [&](std::uint32_t size) {
    return size == 0 ? std::nullopt : std::optional(to_text_view(in.read_bytes(size - 1)));
  };
  const auto header = in.read_value<TextHeader>();
  const auto id = read_field(header.id_size);
  if (compute_text_checksum(bytes.first(bytes.size() - in.get_remaining_bytes().size()),
                            get_key()) != header_.text_checksum) {
    throw_checksum_mismatch("text");
  }
  return {id,
          {read_field(header.metadata_size), header.metadata_checksum},
          {read_field(header.document_size), header.document_checksum}};
}

std::optional<std::string_view> Row::verify_field(const Field& field, const char* name) const {
  if (field.text && compute_row_checksum(to_bytes(*field.text)) != field.checksum)
    throw_checksum_mismatch(name);
  return field.text;
}

std::optional<std::string_view> Row::read_document() const {
  return verify_field(read_text().document, "document");
}

std::optional<std::string_view> Row::read_metadata() const {
  return verify_field(read_text().metadata, "metadata");
}

Id Row::read_id(IdKind kind) const {
  if (kind == IdKind::string) return std::string(read_text().id.value_or(""));
  return to_integer_id(get_key());
}

bool Row::has_id(const Id& id) const {
  const auto* string_id = std::get_if<std::string>(&id);
  return string_id != nullptr ? read_text().id == *string_id : get_key() == compute_row_key(id);
}

Record Row::read_record(IdKind kind, const Codebook& codebook) const {
  std::vector<float> scratch;
  const auto values = read_vector(codebook, scratch);
  return {read_id(kind),
          {values.begin(), values.end()},
          std::optional<std::string>(read_document()),
          std::optional<std::string>(read_metadata())};
}

RowBytes Row::read_verified_bytes() const {
  read_metadata();
  read_document();
  return {{rescore_, layout_->rescore_bytes},
          read_original_bytes(),
          header_.text_checksum != 0 ? get_text_bytes() : Bytes{},
          get_version()};
}

RowKey finish_row(const Batch& batch, std::size_t index, Bytes original,
                  const RescoreVector& vector, std::span<std::byte> rescore, ByteWriter& text) {
  const auto get_field = [index](const std::vector<std::optional<std::string>>& column) {
    return column.empty() || !column[index] ? nullptr : &*column[index];
  };
  const auto get_field_bytes = [](const std::string* field) {
    return field ? to_bytes(*field) : Bytes{};
  };
  const auto encode_field_size = [](const std::string* field) {
    return static_cast<std::uint32_t>(field ? field->size() + 1 : 0);
  };
  const std::string* id = std::get_if<std::string>(&batch.ids[index]);
  const std::string* metadata = get_field(batch.metadata);
  const std::string* document = get_field(batch.documents);
  const RowKey key = compute_row_key(batch.ids[index]);
  RowHeader header{0, compute_row_checksum(original, key), 0, vector.norm, vector.factors, key};

  if (id != nullptr || metadata != nullptr || document != nullptr) {
    const std::size_t start = text.size();
    text.write_value(TextHeader{encode_field_size(id), encode_field_size(metadata),
                                encode_field_size(document),
                                compute_row_checksum(get_field_bytes(metadata)),
                                compute_row_checksum(get_field_bytes(document))});
    text.write_bytes(get_field_bytes(id));
    header.text_checksum = compute_text_checksum(text.get_bytes().subspan(start), key);
    text.write_bytes(get_field_bytes(metadata));
    text.write_bytes(get_field_bytes(document));
  }
  store_value(rescore.data(), header);
  store_value(rescore.data(), compute_row_checksum(rescore.subspan(sizeof header.checksum)));
  return key;
}

void write_block(std::span<const RowBytes> rows, std::span<const RowId> row_ids,
                 std::size_t ordinal, ByteWriter& out) {
  std::size_t size = sizeof(BlockHeader);
  for (const RowBytes& row : rows) {
    size += row.rescore.size() + row.original.size() + sizeof(RowId) + sizeof(RowVersion) + 4 +
            row.text.size();
  }
  out.write_value(BlockHeader{.byte_count = static_cast<std::uint32_t>(size),
                              .row_count = static_cast<std::uint32_t>(rows.size()),
                              .ordinal = static_cast<std::uint32_t>(ordinal)});
  for (const RowBytes& row : rows) out.write_bytes(row.rescore);
  for (const RowBytes& row : rows) out.write_bytes(row.original);
  out.write_bytes(to_bytes(row_ids));
  for (const RowBytes& row : rows) out.write_value(row.version);
  std::uint32_t text_end = 0;
  for (const RowBytes& row : rows) out.write_value(text_end += row.text.size());
  for (const RowBytes& row : rows) out.write_bytes(row.text);
}

}  // namespace bitsieve
