#include "engine/snapshot/recovery.hpp"

#include "engine/base/check.hpp"
#include "engine/base/progress_phase.hpp"

namespace bitsieve {
namespace {

/// A reader keeps each applied graph delta file mapped. It reloads the whole graph once this many
/// are obsolete.
constexpr std::size_t max_obsolete_graph_files = 16;

LiveNodes find_live_nodes(const Graph& graph, const RowTable& rows) {
  // Nodes are in no order of rows, so each is looked up in a bitmap, which fits the CPU cache.
  RowIdSet live_row_ids;
  live_row_ids.grow(rows.counters.row_id_limit);
  rows.for_each_row(
      [&](Location location) { live_row_ids.insert_unshared(rows.get_row_id(location)); });
  return LiveNodes::select(graph.size(), [&](NodeId node_id) {
    const RowId row_id = graph.get_row_id(node_id);
    return live_row_ids.contains(row_id) && graph.is_linked(node_id) &&
           graph.find_node(row_id) == node_id;
  });
}

void check_every_row_is_indexed(const Snapshot& snapshot, const Path& path) {
  const VectorIndex& index = snapshot.vector_index;
  std::size_t indexed_count = index.live_nodes.size();
  for (const UnlinkedRow& row : index.unlinked_rows.get_rows())
    indexed_count += snapshot.rows->is_live(row.location) ? 1 : 0;
  if (indexed_count != snapshot.rows->size()) {
    throw_corruption(path, "it has {} rows, but the graph and the log have codes for {}",
                     snapshot.rows->size(), indexed_count);
  }
}

}  // namespace

Recovery::Recovery(DatabaseDirectory directory, GraphMemory graph_memory,
                   std::size_t rescore_memory_bytes)
    : directory_(std::move(directory)),
      graph_memory_(graph_memory),
      rescore_memory_bytes_(rescore_memory_bytes) {
  catch_up();
}

// A writer changes a log's watermark before it removes the log, so the watermark is read after the
// path check.
bool Recovery::is_current() const {
  if (!is_loaded_) return false;
  const bool is_log_at_path = log_->get_log().is_at_path();
  if (wal::SyncWatermark::read_unverified(log_->get_log()) != watermark_) return false;
  if (!is_log_at_path) directory_.throw_stale_handle();
  return true;
}

// The files may also have been replaced within the same directory, as by a restore.
void Recovery::check_same_database() const {
  if (!directory_.get_handle().is_at_path() || !directory_.has_manifest())
    directory_.throw_stale_handle();
  const FileHeader header = FileHeader::read(*directory_.open_manifest());
  const bool is_same_epoch = header.number >> epoch_shift == manifest_.settings.epoch;
  if (header.number < manifest_.generation ||
      (is_same_epoch && header.database_id != manifest_.settings.database_id) ||
      (is_loaded_ && log_->get_log().size() < log_ends_.back().offset)) {
    directory_.throw_stale_handle();
  }
}

bool Recovery::is_manifest_superseded(std::uint64_t generation) const {
  return Manifest::read_generation(directory_) != generation;
}

void Recovery::catch_up() {
  if (log_) check_same_database();
  for (;;) {
    const std::uint64_t generation = Manifest::read_generation(directory_);
    try {
      const bool is_same_manifest =
          std::exchange(is_loaded_, false) && generation == manifest_.generation;
      is_loaded_ = is_same_manifest ? apply_new_transactions() : reload_snapshot();
      if (is_loaded_) return;
    } catch (const Error& error) {
      // A concurrent checkpoint may have removed the previous manifest's files. If so, retry.
      if (error.code() == ErrorCode::cancelled || !is_manifest_superseded(generation)) throw;
    }
  }
}

// Writes after a checkpoint may reuse row ids that the previous graph still links. The transactions
// read from the logs are therefore valid only if the manifest is unchanged afterwards.
bool Recovery::apply_new_transactions() {
  const auto log_tails = read_logs();
  if (is_manifest_superseded(manifest_.generation)) return false;
  replay_logs(log_tails);
  return true;
}

// The slow loading steps follow the manifest check. Otherwise a writer that checkpoints often would
// invalidate every attempt.
bool Recovery::reload_snapshot() {
  Manifest manifest = Manifest::read(directory_);
  const Settings& settings = manifest.settings;
  const OpenFiles files = open_files(manifest);
  log_ends_.clear();
  open_log(manifest.first_log);
  const auto log_tails = read_logs();
  if (is_manifest_superseded(manifest.generation)) return false;

  if (settings.uses_pca() && !projection_) {
    projection_ = std::make_shared<Projection>(Projection::load(
        settings, files.at(manifest.get_projection_name()).open_section_reader(0)));
  }
  snapshot_.vector_index.codebook = std::make_shared<Codebook>(settings, projection_);
  if (manifest.codebook != 0)
    snapshot_.vector_index.codebook->load(
        files.at({FileKind::codebook, manifest.codebook}).open_section_reader(0));
  saved_codebook_write_count_ = snapshot_.vector_index.codebook->get_write_count();
  auto calibration = std::make_shared<Calibration>(
      Calibration::load({manifest.calibration, directory_.get_manifest_path()}));
  if (manifest.queries != 0) {
    calibration->tuning = std::make_shared<TuningQueries>(TuningQueries::load(
        files.at({FileKind::queries, manifest.queries}).open_section_reader(0), settings.dim));
  }
  snapshot_.vector_index.calibration = std::move(calibration);
  load_graph(manifest, files);
  load_rows(manifest);
  manifest_ = std::move(manifest);
  replay_logs(log_tails);
  check_every_row_is_indexed(snapshot_, directory_.get_manifest_path());
  return true;
}

Recovery::OpenFiles Recovery::open_files(const Manifest& manifest) {
  if (manifest.settings != manifest_.settings) {
    snapshot_ = {};
    segments_.clear();
    projection_ = nullptr;
    rescore_cache_ = nullptr;
  }
  manifest_.settings = manifest.settings;
  directory_ = directory_.with_settings(manifest.settings);
  OpenFiles files;
  const ProgressPhase phase("opening files", 0);
  for (const FileName name : manifest.list_files()) {
    phase.report(files.size() + segments_.size());
    if (name.kind != FileKind::segment) {
      const bool is_mapped_graph =
          name.kind == FileKind::graph && graph_memory_ == GraphMemory::mapped;
      files.emplace(name, directory_.open_section_file(
                              name, is_mapped_graph ? MapMode::copy_on_write : MapMode::read));
    } else if (!segments_.contains(name.number)) {
      segments_.emplace(
          name.number,
          std::make_shared<Segment>(directory_, name.number, rescore_memory_bytes_ == whole_tier));
    }
  }
  return files;
}

void Recovery::load_graph(const Manifest& manifest, const OpenFiles& files) {
  std::shared_ptr<Graph>& graph = snapshot_.vector_index.graph;
  const auto get_file = [&](const Manifest::GraphEntry& entry) -> const SectionFile& {
    return files.at({FileKind::graph, entry.number});
  };
  if (!graph || graph_files_.size() > max_obsolete_graph_files + manifest.graph.size() ||
      (!manifest.graph.empty() && !graph_files_.contains(manifest.graph[0].number))) {
    const auto layout = GraphLayout::make(manifest.settings, manifest.settings.degree);
    graph_files_.clear();
    graph = std::make_shared<Graph>(layout);  // Frees the previous graph before the next is loaded.
    if (!manifest.graph.empty()) {
      graph = read_full_graph(get_file(manifest.graph[0]), graph_memory_, layout);
      graph_files_.insert(manifest.graph[0].number);
    }
  }
  for (const auto& entry : manifest.graph) {
    if (graph_files_.contains(entry.number)) continue;
    read_graph_changes(get_file(entry), graph_memory_, *graph);
    graph_files_.insert(entry.number);
  }
  if (manifest.counters.row_id_limit > graph->get_row_id_limit())
    throw_corruption(directory_.get_manifest_path(),
                     "row_id_limit is {}, but that of the graph is only {}",
                     manifest.counters.row_id_limit, graph->get_row_id_limit());
  auto entry_points = std::make_shared<EntryPoints>();
  if (!manifest.graph.empty())
    entry_points->centroid_entries = read_entry_nodes(get_file(manifest.graph.back()), *graph);
  if (manifest.upper_layers != 0) {
    entry_points->upper_layers = std::make_shared<UpperLayers>(UpperLayers::load(
        files.at({FileKind::layers, manifest.upper_layers}).open_section_reader(0),
        *snapshot_.vector_index.graph));
  }
  snapshot_.vector_index.entry_points = std::move(entry_points);
}

void Recovery::load_rows(const Manifest& manifest) {
  const bool is_resident = rescore_memory_bytes_ == whole_tier;
  if (!rescore_cache_ && !is_resident && rescore_memory_bytes_ > 0) {
    rescore_cache_ = std::make_shared<RescoreCache>(rescore_memory_bytes_,
                                                    RowLayout(manifest.settings).rescore_bytes);
  }
  auto rows = std::make_shared<RowTable>(TableContext{
      manifest.settings, snapshot_.vector_index.codebook, is_resident, rescore_cache_});
  rows->counters = manifest.counters;
  rows->set_resume_tokens(manifest.resume_tokens);
  const ProgressPhase phase("loading segments", manifest.segments.size());
  for (const auto& entry : manifest.segments) {
    phase.report(rows->get_segments().size());
    const auto& segment = segments_.at(entry.number);
    if (segment->get_settings() != manifest.settings)
      throw_corruption(segment->get_file().get_path(),
                       "its settings differ from those of the manifest");
    auto blocks = segment->get_blocks();
    entry.apply_deletions(blocks, segment->get_file().get_path());
    rows->add_segment(segment, blocks);
  }
  segments_.clear();
  for (const auto& segment_blocks : rows->get_segments())
    segments_[segment_blocks->segment->get_number()] = segment_blocks->segment;
  snapshot_.vector_index.live_nodes = find_live_nodes(*snapshot_.vector_index.graph, *rows);
  snapshot_.vector_index.unlinked_rows = UnlinkedRowQueue();
  snapshot_.rows = std::move(rows);
}

void Recovery::open_log(std::uint64_t number) {
  const FileName name{FileKind::log, number};
  reader_.reset();
  log_ = std::make_shared<WriteBuffer>(directory_.open(name), number);
  reader_.emplace(open_log_reader(log_->get_log(), directory_.make_header(name)));
  log_ends_.push_back({number, reader_->get_offset()});
}

std::vector<Recovery::LogTail> Recovery::read_logs() {
  const ProgressPhase phase("reading the log", 0);
  for (std::vector<LogTail> log_tails;; open_log(log_->get_number() + 1)) {
    const FileName next_log_name{FileKind::log, log_->get_number() + 1};
    const bool has_later_writes = directory_.get_file_size(next_log_name) > empty_log_bytes;
    watermark_ = wal::SyncWatermark::read_unverified(log_->get_log());
    auto& transactions = log_tails.emplace_back(LogTail{log_}).transactions;
    while (auto extents = reader_->read_next()) {
      transactions.push_back(std::move(*extents));
      phase.report(transactions.size());
    }
    log_ends_.back().offset = reader_->get_offset();
    if (!transactions.empty() &&
        std::holds_alternative<CloseRecord>(map_transaction(*log_, transactions.back()).back())) {
      continue;
    }
    if (has_later_writes)
      throw_corruption(log_->get_log().get_path(), "it is truncated, and later writes are in {}",
                       next_log_name.to_string());
    return log_tails;
  }
}

void Recovery::replay_logs(const std::vector<LogTail>& log_tails) {
  auto rows = std::make_shared<RowTable>(*snapshot_.rows);
  const ProgressPhase phase("replaying the log", 0);
  for (const LogTail& log_tail : log_tails) {
    if (rows->get_buffers().empty() || rows->get_buffers().back() != log_tail.log)
      rows->add_buffer(log_tail.log);
    for (const auto& extents : log_tail.transactions) {
      phase.report(rows->size());
      apply_transaction(map_transaction(*log_tail.log, extents), *rows, snapshot_);
    }
  }
  BITSIEVE_CHECK(rows->get_buffers().back() == log_);
  BITSIEVE_CHECK(rows->size() <= rows->counters.row_id_limit);
  snapshot_.rows = std::move(rows);
}

}  // namespace bitsieve
