#include "engine/store/lazy_texts.hpp"

#include <algorithm>
#include <new>
#include <utility>

namespace bitsieve {

std::shared_ptr<LazyTexts> LazyTexts::create(const RowTable& rows,
                                             std::span<const std::uint32_t> locations) {
  auto texts = std::make_shared<LazyTexts>(rows.get_layout());
  auto& references = texts->references_;
  references.reserve(locations.size());
  for (const std::uint32_t value : locations) {
    const Location location{value};
    const Block& block = rows.get_block(location);
    references.push_back({block.data, block.rescore, block.file, block.byte_count,
                          static_cast<std::uint16_t>(block.row_count),
                          static_cast<std::uint16_t>(to_index(location))});
  }
  const auto refers_to = [&](const Path& file) {
    return std::ranges::contains(references, &file, &RowReference::file);
  };
  for (const auto& segment_blocks : rows.get_segments()) {
    if (refers_to(segment_blocks->segment->get_file().get_path()))
      segment_blocks->segment->text_registry.add_texts(texts);
  }
  for (const auto& buffer : rows.get_buffers()) {
    if (refers_to(buffer->get_log().get_path())) buffer->text_registry.add_texts(texts);
  }
  return texts;
}

LazyTexts::FieldCopy LazyTexts::copy_field(const RowReference& reference, Field field) const {
  const Block block{.data = reference.data,
                    .rescore = reference.rescore,
                    .file = reference.file,
                    .byte_count = reference.block_bytes,
                    .row_count = reference.row_count};
  try {
    const Row row(block, reference.row_index, layout_);
    const auto text = field == Field::document ? row.read_document() : row.read_metadata();
    return {.is_loaded = true, .text = text ? std::make_shared<std::string>(*text) : nullptr};
  } catch (const Error&) {
    return {.is_loaded = true, .error = std::current_exception()};
  }
}

std::optional<std::string_view> LazyTexts::get_text(std::size_t index, Field field) {
  const std::lock_guard lock(mutex_);
  try {
    copies_.resize(references_.size());
    FieldCopy& copy = copies_[index][std::to_underlying(field)];
    if (!copy.is_loaded) {
      if (references_[index].file == nullptr) {
        if (!has_unreadable_file_) throw std::bad_alloc();  // `detach_file` ran out of memory.
        throw_error(ErrorCode::stale_handle, "the file with the text of hit {} was overwritten",
                    index);
      }
      copy = copy_field(references_[index], field);
    }
    if (copy.error) std::rethrow_exception(copy.error);
    return copy.text ? std::optional<std::string_view>(*copy.text) : std::nullopt;
  } catch (const std::bad_alloc&) {
    throw_error(ErrorCode::io_error, "out of memory while copying the text of hit {}", index);
  }
}

void LazyTexts::copy_row(std::size_t index, CopyCache& cache) {
  const RowReference& reference = references_[index];
  copies_.resize(references_.size());
  RowCopy& shared_row = cache[reference.rescore + reference.row_index * layout_.rescore_bytes];
  for (const Field field : {Field::document, Field::metadata}) {
    FieldCopy& own_copy = copies_[index][std::to_underlying(field)];
    FieldCopy& shared_copy = shared_row[std::to_underlying(field)];
    if (own_copy.is_loaded) continue;
    if (!shared_copy.is_loaded) shared_copy = copy_field(reference, field);
    own_copy = shared_copy;
  }
}

void LazyTexts::detach_file(const Path& file, bool is_readable, CopyCache& cache) noexcept {
  const std::lock_guard lock(mutex_);
  has_unreadable_file_ |= !is_readable;
  for (std::size_t index = 0; index < references_.size(); ++index) {
    if (references_[index].file != &file) continue;
    try {
      if (is_readable) copy_row(index, cache);
    } catch (const std::bad_alloc&) {
      // `get_text` reports it for the fields that were not copied.
    }
    references_[index].file = nullptr;
  }
}

}  // namespace bitsieve
