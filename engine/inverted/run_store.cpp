#include "engine/inverted/run_store.hpp"

#include "engine/base/checksum.hpp"

namespace bitsieve {
namespace {

/// The merge holds one chunk of each spilled run.
constexpr std::size_t min_chunk_bytes = std::size_t{8} << 10;

}  // namespace

void RunStore::add_run(TermRun run) {
  if (spill_file_ || memory_bytes_ + run.get_memory_bytes() > memory_limit_bytes_) {
    spill_run(run);
  } else {
    memory_bytes_ += run.get_memory_bytes();
    resident_runs_.push_back(std::move(run));
  }
}

void RunStore::spill_run(const TermRun& run) {
  if (!spill_file_) {
    spill_file_ = directory_.open(spill_name_, Access::create);
    directory_.remove(spill_name_);
  }
  const Bytes entries = to_bytes(run.get_entries());
  spill_file_->write_at(spilled_bytes_, entries);

  auto& chunks = spilled_runs_.emplace_back();
  std::size_t start = 0;
  const auto end_chunk = [&](std::size_t end) {
    const Bytes chunk = entries.subspan(start, end - start);
    chunks.push_back({spilled_bytes_ + start, chunk.size(), compute_checksum(chunk)});
    start = end;
  };
  for (const std::size_t offset : run.get_restart_offsets()) {
    if (offset - start >= min_chunk_bytes) end_chunk(offset);
  }
  end_chunk(entries.size());
  spilled_bytes_ += entries.size();
}

void RunStore::read_chunk(const Chunk& chunk, std::vector<char>& buffer) const {
  buffer.resize(chunk.size);
  if (spill_file_->read_at(chunk.offset, std::as_writable_bytes(std::span(buffer))) != chunk.size ||
      compute_checksum(to_bytes(buffer)) != chunk.checksum) {
    throw_error(ErrorCode::io_error,
                "cannot read the temporary file {}: checksum mismatch at offset {}",
                spill_file_->get_path().string(), chunk.offset);
  }
}

std::vector<TermCursor> RunStore::open_cursors() const {
  std::vector<TermCursor> cursors;
  cursors.reserve(resident_runs_.size() + spilled_runs_.size());
  for (const TermRun& run : resident_runs_) cursors.emplace_back(run.get_entries());
  for (const auto& run : spilled_runs_) {
    cursors.emplace_back([this, chunks = std::span(run), buffer = std::vector<char>()] mutable {
      if (chunks.empty()) return std::string_view();
      read_chunk(chunks.front(), buffer);
      chunks = chunks.subspan(1);
      return std::string_view(buffer.data(), buffer.size());
    });
  }
  return cursors;
}

}  // namespace bitsieve
