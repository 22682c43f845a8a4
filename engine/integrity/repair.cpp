#include <algorithm>
#include <bitset>
#include <ranges>
#include <unordered_set>

#include "engine/base/progress_phase.hpp"
#include "engine/integrity/integrity.hpp"
#include "engine/io/cpu_limit.hpp"
#include "engine/maintenance/epoch_writer.hpp"
#include "engine/schema/validation.hpp"
#include "engine/write/create.hpp"

namespace bitsieve {
namespace {

constexpr std::size_t max_repair_batch_bytes = 16 << 20;

/// Copies the readable rows of a database into a new one. It reads from the newest record to the
/// oldest, so that the first record found for an id is the most recent one.
class Repairer {
 public:
  explicit Repairer(DatabaseDirectory directory)
      : directory_(std::move(directory)), file_names_(directory_.list_files()) {
    std::reverse(file_names_.begin(), file_names_.end());
  }

  /// Writes the rows into `destination`, which is empty and locked.
  RepairReport copy_rows_to(const DatabaseDirectory& destination);

 private:
  /// Calls `read`, and returns false if it finds a corrupt or missing file. The error is then added
  /// to the report together with `consequence`, unless that is empty.
  template <typename Read>
  bool try_read(const std::string& consequence, Read read) {
    try {
      read();
      return true;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::corruption && error.code() != ErrorCode::not_found) throw;
      if (!consequence.empty())
        report_.problems.push_back(format_text("{}; {}", error.what(), consequence));
      return false;
    }
  }

  void select_epoch(std::uint64_t epoch) {
    std::erase_if(file_names_, [epoch](FileName name) { return name.get_epoch() != epoch; });
  }
  /// Reads the settings from the manifest or, if that is corrupt, from a segment or a log.
  void load_settings();
  std::vector<std::uint64_t> list_file_numbers(FileKind kind) const;
  void load_projection();
  void load_centroids(std::span<const std::uint64_t> log_numbers);
  /// Calls `visit` for each readable record of log `number`, in reverse order if `is_newest_first`.
  template <typename Visit>
  void for_each_record(std::uint64_t number, const std::string& consequence, bool is_newest_first,
                       Visit visit);
  void read_log(std::uint64_t number);
  void read_segment(const Manifest::SegmentEntry& entry);
  /// Finds the blocks of a segment by their magic number, without the segment's index.
  void scan_raw_blocks(const Manifest::SegmentEntry& entry);
  /// Adds a row to the batch, unless a newer record supersedes it. Reports it as lost if it is
  /// corrupt.
  void copy_row(const Block& block, std::size_t index, std::optional<RowKey> key);
  void flush_batch();
  /// Copies the resume tokens, and reports a problem if they may not match the copied rows.
  void copy_resume_tokens();

  DatabaseDirectory directory_;
  /// The files of the source, newest first.
  std::vector<FileName> file_names_;
  std::optional<Manifest> manifest_;
  Settings settings_;
  std::optional<Codebook> codebook_;
  /// The centroids whose values are uncertain, so that their rows cannot be decoded.
  std::bitset<max_centroids> unknown_centroids_;
  IdKind id_kind_ = IdKind::unset;
  std::uint64_t next_id_ = 0;
  /// The newest change of each resume token.
  TokenChanges token_changes_;
  /// The keys for which a newer write or removal has been read.
  std::unordered_set<RowKey> superseded_keys_;
  RepairReport report_;
  /// The number of lost rows whose ids are unreadable too.
  std::size_t unidentified_loss_count_ = 0;

  ProgressPhase phase_{"saving rows", 0};
  std::unique_ptr<EpochWriter> target_writer_;
  Batch batch_;
  std::vector<float> vectors_;
  std::size_t batched_bytes_ = 0;
};

std::vector<std::uint64_t> Repairer::list_file_numbers(FileKind kind) const {
  std::vector<std::uint64_t> numbers;
  for (const FileName name : file_names_) {
    if (name.kind == kind) numbers.push_back(name.number);
  }
  return numbers;
}

void Repairer::load_settings() {
  if (try_read("rows that were deleted may reappear",
               [&] { manifest_ = Manifest::read(directory_); })) {
    settings_ = manifest_->settings;
    id_kind_ = manifest_->counters.id_kind;
    next_id_ = manifest_->counters.next_id;
    return select_epoch(settings_.epoch);
  }
  // Without a manifest, the earliest epoch is used. A later one belongs to an incomplete rebuild or
  // migration.
  std::uint64_t earliest_epoch = ~std::uint64_t{0};
  for (const FileName name : file_names_)
    earliest_epoch = std::min(earliest_epoch, name.get_epoch());
  select_epoch(earliest_epoch);
  for (const FileName name : file_names_) {
    try_read("", [&] {
      const auto file = directory_.open(name);
      if (name.kind == FileKind::segment && file->size() >= FileHeader::encoded_bytes) {
        const FileHeader header = FileHeader::read(*file, file->size() - FileHeader::encoded_bytes);
        Settings header_settings;
        header_settings.database_id = header.database_id;
        settings_ = Segment(directory_.with_settings(header_settings), name.number).get_settings();
      } else if (name.kind == FileKind::log) {
        const auto extents = open_log_reader(*file, FileHeader::read(*file)).read_next();
        if (!extents) return;
        WriteBuffer buffer(directory_.open(name), name.number);
        const auto records = map_transaction(buffer, *extents);
        if (const auto* open = std::get_if<OpenRecord>(records.data())) settings_ = open->settings;
      }
    });
    if (settings_.dim != 0) return;
  }
  throw_error(ErrorCode::corruption, "no file in {} is readable as a database",
              directory_.get_path().string());
}

void Repairer::copy_row(const Block& block, std::size_t index, std::optional<RowKey> key) {
  const RowLayout layout(settings_);
  const Row row = Row::make_unverified(block, index, layout);
  // The checksum of either vector covers the key, so one valid vector verifies the key.
  if (!key && try_read("", [&] { row.read_original_bytes(); })) key = row.get_key();
  if (!key && try_read("", [&] { Row(block, index, layout); })) key = row.get_key();
  if (key && (manifest_ ? superseded_keys_.contains(*key) : !superseded_keys_.insert(*key).second))
    return;

  Record record;
  if (try_read("", [&] {
        if (id_kind_ == IdKind::unset)
          id_kind_ = row.has_string_id() ? IdKind::string : IdKind::integer;
        if (unknown_centroids_[get_centroid_index(row.get_rescore_vector().factors)])
          throw_corruption(*block.file, "a row's centroid is lost");
        record = row.read_record(id_kind_, *codebook_);
        if (compute_row_key(record.id) != key)
          throw_corruption(*block.file, "a row's id is not readable");
      })) {
    batched_bytes_ += to_bytes(record.vector).size() + record.document.value_or("").size() +
                      record.metadata.value_or("").size() + sizeof(Record);
    batch_.ids.push_back(std::move(record.id));
    vectors_.insert(vectors_.end(), record.vector.begin(), record.vector.end());
    batch_.documents.push_back(std::move(record.document));
    batch_.metadata.push_back(std::move(record.metadata));
    if (batched_bytes_ >= max_repair_batch_bytes) flush_batch();
  } else if (key && id_kind_ == IdKind::integer) {
    const std::int64_t id = to_integer_id(*key);
    report_.lost_ids.emplace_back(id);
    if (id >= 0) next_id_ = std::max(next_id_, static_cast<std::uint64_t>(id) + 1);
  } else if (!try_read("", [&] {
               const Id id = row.read_id(IdKind::string);
               if (compute_row_key(id) != key)
                 throw_corruption(*block.file, "a row's id is not readable");
               report_.lost_ids.push_back(id);
             })) {
    ++unidentified_loss_count_;
  }
}

void Repairer::flush_batch() {
  batch_.vectors = vectors_;
  check_batch(batch_, target_writer_->get_settings());
  const CommitCounters counters{.id_kind = id_kind_, .next_id = next_id_};
  WriteRequest request{
      .batch = &batch_, .source_counters = &counters, .is_copy_of_stored_rows = true};
  // The source's scale can represent every row, unlike one chosen from the first batch.
  if (codebook_->size() > 0) request.scale = codebook_->get_scale();
  target_writer_->write(request);
  batch_ = {};
  vectors_.clear();
  batched_bytes_ = 0;
  phase_.report(target_writer_->get_snapshot()->rows->size());
}

template <typename Visit>
void Repairer::for_each_record(std::uint64_t number, const std::string& consequence,
                               bool is_newest_first, Visit visit) {
  try_read(consequence, [&] {
    const FileName name{FileKind::log, number};
    WriteBuffer buffer(directory_.open(name), number);
    try_read(consequence.empty() ? "" : "its writes may still be readable",
             [&] { directory_.make_header(name).verify_file(buffer.get_log()); });
    auto reader = wal::Reader(buffer.get_log(), compute_log_seed(directory_.make_header(name)));
    std::vector<wal::Extent> records;
    while (!try_read(consequence, [&] {
      while (auto extents = reader.read_next())
        records.insert(records.end(), extents->begin(), extents->end());
    }) && reader.skip_corruption()) {
    }
    if (is_newest_first) std::reverse(records.begin(), records.end());
    for (const wal::Extent& extent : records)
      visit(map_transaction(buffer, {&extent, 1})[0], buffer.get_log().get_path());
  });
}

void Repairer::read_log(std::uint64_t number) {
  const std::string consequence =
      "the writes in that part are lost, and rows that they replaced or deleted may reappear";
  for_each_record(number, consequence, true, [&](const LogRecord& record, const Path& log) {
    if (const auto* commit = std::get_if<CommitRecord>(&record)) {
      // Records are visited newest first, and a commit before the first row has no id kind.
      if (commit->counters.id_kind != IdKind::unset) id_kind_ = commit->counters.id_kind;
      next_id_ = std::max(next_id_, commit->counters.next_id);
    } else if (const auto* rows = std::get_if<RowsRecord>(&record)) {
      const Block block =
          Block::from_bytes(rows->block, rows->keys.size(), RowLayout(settings_), log);
      for (std::size_t i = 0; i < block.row_count; ++i) copy_row(block, i, rows->keys[i]);
      superseded_keys_.insert(rows->keys.begin(), rows->keys.end());
    } else if (const auto* removal = std::get_if<RemovalRecord>(&record)) {
      superseded_keys_.insert(removal->keys.begin(), removal->keys.end());
    } else if (const auto* tokens = std::get_if<TokensRecord>(&record)) {
      token_changes_.insert(tokens->changes.begin(), tokens->changes.end());
    } else if (std::holds_alternative<CloseRecord>(record)) {
      try_read(consequence, [&] { directory_.open({FileKind::log, number + 1}); });
    }
  });
}

void Repairer::load_projection() {
  std::shared_ptr<const Projection> projection;
  const auto load = [&] {
    const SectionFile file =
        directory_.open_section_file(Manifest::make_initial(settings_).get_projection_name());
    projection =
        std::make_shared<Projection>(Projection::load(settings_, file.open_section_reader(0)));
  };
  if (settings_.uses_pca() && settings_.originals == Originals::none) {
    load();  // Without originals, no vector can be restored without the projection.
  } else if (settings_.uses_pca()) {
    try_read("the new database indexes every dimension", load);
  }
  codebook_.emplace(settings_, projection);
}

void Repairer::load_centroids(std::span<const std::uint64_t> log_numbers) {
  // Later files and records replace the centroids of earlier ones.
  for (const std::uint64_t number : list_file_numbers(FileKind::codebook) | std::views::reverse) {
    if (manifest_ && number != manifest_->codebook) continue;
    try_read("without originals, the rows that depend on its centroids are lost", [&] {
      codebook_->load(
          directory_.open_section_file({FileKind::codebook, number}).open_section_reader(0));
    });
  }
  // The index of an erased centroid may have been reused by a write in a corrupt part of a log.
  std::bitset<max_centroids> reusable_centroids;
  for (std::size_t index = 2; index < codebook_->size(); ++index)
    reusable_centroids[index] = codebook_->is_zero(index);
  const std::size_t problem_count = report_.problems.size();
  for (const std::uint64_t number : log_numbers | std::views::reverse) {
    for_each_record(number, "its centroids are lost", false,
                    [&](const LogRecord& record, const Path& log) {
                      if (const auto* centroids = std::get_if<CentroidsRecord>(&record))
                        codebook_->load({centroids->serialized, log});
                    });
  }
  if (report_.problems.size() > problem_count) unknown_centroids_ = reusable_centroids;
  report_.problems.resize(problem_count);  // `read_log` reports them.
}

void Repairer::read_segment(const Manifest::SegmentEntry& entry) {
  std::optional<Segment> segment;
  std::vector<Block> blocks;
  if (!try_read("it was scanned for rows without its index, and some rows may be lost", [&] {
        blocks = segment.emplace(directory_, entry.number).get_blocks();
        entry.apply_deletions(blocks, segment->get_file().get_path());
      })) {
    try_read("", [&] { scan_raw_blocks(entry); });
    return;
  }
  try_read("any rows lost as a result are listed",
           [&] { segment->get_file().verify_all_values(); });
  std::vector<std::optional<RowKey>> keys(blocks.size() * max_block_rows);
  try_read("", [&] {
    segment->get_id_index().for_each([&](const IdEntry& id) {
      if (id.position < keys.size()) keys[id.position] = RowKey{id.key};
    });
  });
  for (std::size_t ordinal = 0; ordinal < blocks.size(); ++ordinal) {
    blocks[ordinal].live_mask.for_each([&](std::size_t index) {
      copy_row(blocks[ordinal], index, keys[ordinal * max_block_rows + index]);
    });
  }
}

void Repairer::scan_raw_blocks(const Manifest::SegmentEntry& entry) {
  const auto file = directory_.open({FileKind::segment, entry.number});
  const Mapping mapping = file->map(0, file->size(), MapMode::read);
  const Bytes bytes = mapping.bytes;
  // LMDB stores each large value at offset 16 of a 4096-byte page.
  for (std::size_t offset = 16; offset + sizeof(BlockHeader) <= bytes.size(); offset += 4096) {
    const auto header = load_value<BlockHeader>(&bytes[offset]);
    if (header.magic != BlockHeader::expected_magic) continue;
    try_read("", [&] {
      Block block = Block::from_bytes(
          bytes.subspan(offset, std::min<std::size_t>(header.byte_count, bytes.size() - offset)),
          header.row_count, RowLayout(settings_), file->get_path());
      for (const auto& deletion_mask : entry.deletion_masks) {
        if (deletion_mask.ordinal == header.ordinal) block.live_mask &= deletion_mask.live_mask;
      }
      block.live_mask.for_each([&](std::size_t index) { copy_row(block, index, std::nullopt); });
    });
  }
}

void Repairer::copy_resume_tokens() {
  const bool has_lost_data =
      !report_.problems.empty() || !report_.lost_ids.empty() || unidentified_loss_count_ > 0;
  if (manifest_) {
    token_changes_.merge(compute_token_changes({}, manifest_->resume_tokens));
  } else {
    report_.problems.emplace_back(
        "any resume tokens in the manifest are lost, so a resumed job may write rows again");
  }
  WriteRequest request{.token_changes = token_changes_};
  target_writer_->write(request);
  if (has_lost_data && !target_writer_->get_snapshot()->rows->get_resume_tokens().empty()) {
    report_.problems.emplace_back(
        "the resume tokens may count rows that are lost, which a resumed job would skip");
  }
}

RepairReport Repairer::copy_rows_to(const DatabaseDirectory& destination) {
  load_settings();
  try_read("", [&] {
    if (!read_migration_manifest(directory_)) return;
    report_.problems.emplace_back(
        "a migration was in progress; the new database has only the vectors of the old model");
  });
  directory_ = directory_.with_settings(settings_);
  load_projection();
  const Projection* projection = codebook_->get_projection().get();
  Settings target_settings = settings_;
  if (target_settings.uses_pca() && projection == nullptr)
    target_settings.index_dim = target_settings.dim;
  // The manifest is renamed to its final name last, so that an incomplete repair cannot be opened
  // as a database with fewer rows.
  const DatabaseDirectory staging_directory = destination.with_pending_manifest();
  create_database(staging_directory, target_settings, projection);
  target_writer_ =
      std::make_unique<EpochWriter>(Recovery(staging_directory, GraphMemory::copied),
                                    OpenOptions{.threads = count_usable_cpus()}, WriterMode{});

  auto log_numbers = list_file_numbers(FileKind::log);
  if (manifest_) {
    std::erase_if(log_numbers,
                  [&](std::uint64_t number) { return number <= manifest_->first_log; });
    log_numbers.push_back(manifest_->first_log);
  }
  if (settings_.originals == Originals::none) load_centroids(log_numbers);
  for (const std::uint64_t number : log_numbers) read_log(number);
  if (manifest_) {
    for (const auto& entry : manifest_->segments) read_segment(entry);
  } else {
    for (const std::uint64_t number : list_file_numbers(FileKind::segment))
      read_segment({number, {}});
  }
  flush_batch();
  copy_resume_tokens();
  report_.rows_saved = target_writer_->get_snapshot()->rows->size();
  std::exchange(target_writer_, nullptr)->close();
  destination.get_handle().rename(staging_directory.get_manifest_name(),
                                  destination.get_manifest_name());
  destination.sync("a repaired database");
  if (unidentified_loss_count_ > 0) {
    report_.problems.push_back(
        format_text("{} more rows are lost, along with their ids", unidentified_loss_count_));
  }
  return std::move(report_);
}

}  // namespace

RepairReport repair_database(const DatabaseDirectory& source, const Path& destination) {
  // Excludes a writer, whose checkpoints would move rows between files.
  const auto source_lock = source.get_handle().lock();
  const auto [target, target_lock] =
      source.create_copy_destination(resolve_database_path(destination));
  try {
    return Repairer(source).copy_rows_to(target);
  } catch (...) {
    target.remove_database_files();
    throw;
  }
}

}  // namespace bitsieve
