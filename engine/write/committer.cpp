#include "engine/write/committer.hpp"

#include "engine/base/progress_phase.hpp"

namespace bitsieve {
namespace {

/// Reader processes scan the rows of the log, so their count is limited as well as their size.
constexpr std::size_t max_logged_rows = 32'768;

/// Reopens the last recovered log for writing. Every earlier log is synced first, because a log is
/// valid only if the end of the preceding log is durable.
OpenLog resume_logs(const Recovery& recovery) {
  const DatabaseDirectory& directory = recovery.get_directory();
  const auto resume_log = [&](const Recovery::LogEnd& log_end) -> OpenLog {
    const FileName name{FileKind::log, log_end.number};
    const std::shared_ptr<File> file = directory.open(name, Access::update);
    return {file, log_end.number, FileHeader::read_format_version(*file),
            wal::Writer::resume(file, compute_log_seed(directory.make_header(name)),
                                directory.get_file_system().get_boot_id(), log_end.offset)};
  };
  const std::span log_ends(recovery.get_log_ends());
  for (const auto& log_end : log_ends.first(log_ends.size() - 1)) {
    resume_log(log_end).writer.sync("the end of a recovered log");
  }
  return resume_log(log_ends.back());
}

}  // namespace

OpenLog create_log(const DatabaseDirectory& directory, std::uint64_t number,
                   const Settings& settings) {
  const FileName name{FileKind::log, number};
  // A failed attempt may have left this file. It is created again, because a second sync of the
  // same directory entry might have no effect.
  directory.remove(name);
  const std::shared_ptr<File> file = directory.open(name, Access::create);
  OpenLog log{file, number, format_version,
              create_log_writer(file, directory.make_header(name),
                                directory.get_file_system().get_boot_id())};
  ByteWriter record;
  log.writer.commit(encode_record(OpenRecord{settings}, record), "the start of a log");
  directory.sync("the name of a log");
  return log;
}

Committer::Committer(const Recovery& recovery, const OpenOptions& options,
                     SnapshotPublisher& publisher, RowIdAllocator& row_id_allocator)
    : directory_(recovery.get_directory()),
      settings_(recovery.get_manifest().settings),
      should_sync_each_write_(options.durability == Durability::full),
      write_buffer_bytes_(options.write_buffer_bytes),
      publisher_(publisher),
      row_id_allocator_(row_id_allocator),
      log_(resume_logs(recovery)),
      manifest_generation_(recovery.get_manifest().generation) {}

void Committer::wait_for_current_group(Waiter& waiter, std::unique_lock<std::mutex>& lock) {
  const auto is_ready = [&] { return waiter.is_done || !is_committing_; };
  const ProgressPhase phase("waiting", 0);
  while (!group_done_.wait_for(lock, wait_report_interval, is_ready)) {
    if (waiter.is_in_group) continue;
    lock.unlock();
    try {
      phase.report(0);
    } catch (...) {
      lock.lock();
      if (std::erase(queue_, &waiter) == 0) group_done_.wait(lock, [&] { return waiter.is_done; });
      throw;
    }
    lock.lock();
  }
}

void Committer::check_usable_locked() {
  log_mutex_.assert_held();
  log_.writer.check_writable();
  const auto manifest_status = directory_.get_manifest_status();
  if (!manifest_status || !log_.file->is_at_path() || !log_.writer.is_file_unchanged()) {
    directory_.throw_stale_handle();
  }
  if (manifest_status == verified_manifest_status_) return;
  // A restore from a backup may have overwritten the manifest without changing the log.
  const FileHeader header = FileHeader::read(*directory_.open_manifest());
  if (header.database_id != settings_.database_id ||
      (header.number != manifest_generation_ && header.number != next_manifest_generation_)) {
    directory_.throw_stale_handle();
  }
  verified_manifest_status_ = manifest_status;
}

void Committer::commit(WriteRequest& request) {
  Waiter waiter{&request};
  std::unique_lock lock(queue_mutex_);
  queue_.push_back(&waiter);
  wait_for_current_group(waiter, lock);
  if (!waiter.is_done) {
    is_committing_ = true;
    const std::vector<Waiter*> group = std::exchange(queue_, {});
    for (Waiter* member : group) member->is_in_group = true;
    lock.unlock();
    try {
      // The Monitor is disabled for a group, because a cancellation would fail the writes of other
      // threads.
      std::optional<Monitor> null_monitor;
      if (group.size() > 1) null_monitor.emplace(nullptr);
      std::vector<WriteRequest*> requests(group.size());
      std::transform(group.begin(), group.end(), requests.begin(),
                     [](const Waiter* member) { return member->request; });
      commit_group(requests);
    } catch (...) {
      for (const Waiter* member : group) {
        if (!member->request->error) member->request->error = std::current_exception();
      }
    }
    lock.lock();
    for (Waiter* member : group) member->is_done = true;
    is_committing_ = false;
    group_done_.notify_all();
  }
  if (request.error) std::rethrow_exception(request.error);
}

void Committer::commit_group(std::span<WriteRequest* const> requests) {
  const std::lock_guard lock(log_mutex_);
  check_usable_locked();
  const auto rows = publisher_.get()->rows;
  WritePlan plan(*rows, requests);
  if (plan.new_rows.empty() && plan.counters == rows->counters && plan.token_changes.empty()) {
    // An empty plan may result from an earlier write that recovery found unsynced. That write must
    // be durable before this one is acknowledged.
    if (should_sync_each_write_) log_.writer.sync("a write");
    return;
  }
  // A format 1 log cannot hold resume tokens. The write therefore goes to a new log, which has the
  // current format.
  if (!plan.token_changes.empty() && log_.format_version < 2) switch_log_locked();
  if (!logger_) logger_.emplace(*publisher_.get()->vector_index.codebook, *rows);

  std::vector<RowId> row_ids =
      row_id_allocator_.allocate(plan.adds_graph_nodes() ? plan.new_rows.size() : 0);
  const std::size_t reused_count = row_ids.size();
  for (const auto& row : plan.new_rows) {
    if (row.has_node_assignment())
      row_ids.push_back(row.request->node_assignments[row.index].row_id);
  }
  std::vector<wal::Extent> extents;
  try {
    if (plan.counters.row_id_limit + plan.new_rows.size() - row_ids.size() > max_row_ids)
      throw_invalid_argument("the database is full: the limit is {} rows", max_row_ids);
    while (row_ids.size() < plan.new_rows.size())
      row_ids.push_back(to_row_id(plan.counters.row_id_limit++));
    BITSIEVE_CHECK(row_ids.size() == plan.new_rows.size());
    BITSIEVE_DCHECK(
        std::ranges::none_of(row_ids, [&](RowId row_id) { return rows->is_live(row_id); }));
    extents = logger_->write_transaction(plan, row_ids, log_.writer, should_sync_each_write_);
  } catch (...) {
    log_.writer.abort();
    row_id_allocator_.release(std::span(row_ids).first(reused_count));
    throw;
  }
  publish(extents, rows->size() + plan.new_rows.size() - plan.removed_row_ids.size());
  if (feed_) feed_->record_write(*rows, plan.removed_row_ids, row_ids);
  logged_row_count_ += plan.new_rows.size();
  is_log_full_ = log_.writer.size() >= write_buffer_bytes_ || logged_row_count_ >= max_logged_rows;
}

void Committer::publish(std::span<const wal::Extent> extents, std::size_t expected_row_count) {
  try {
    publisher_.update([&](Snapshot& next_snapshot) {
      auto rows = std::make_shared<RowTable>(*next_snapshot.rows);
      BITSIEVE_CHECK(rows->get_buffers().back()->get_number() == log_.number);
      apply_transaction(map_transaction(*rows->get_buffers().back(), extents), *rows,
                        next_snapshot);
      BITSIEVE_CHECK(rows->size() == expected_row_count);
      next_snapshot.rows = std::move(rows);
    });
  } catch (...) {
    // The log has a transaction that the snapshot lacks. Only recovery can apply it.
    log_.writer.disable_writes();
    throw;
  }
}

void Committer::switch_log() {
  const std::lock_guard lock(log_mutex_);
  check_usable_locked();
  if (log_.writer.size() > empty_log_bytes) switch_log_locked();
}

void Committer::switch_log_locked() {
  log_mutex_.assert_held();
  const std::uint64_t number = log_.number + 1;
  // The next log is durable before the close record is written, so a closed log always has a next
  // log.
  OpenLog next_log = create_log(directory_, number, settings_);
  auto buffer = std::make_shared<WriteBuffer>(directory_.open({FileKind::log, number}), number);
  ByteWriter record;
  log_.writer.commit(encode_record(CloseRecord{}, record), "the end of a log");
  // No record may follow the close record, even if a later step throws.
  log_.writer.disable_writes();
  publisher_.update([&](Snapshot& next_snapshot) {
    auto rows = std::make_shared<RowTable>(*next_snapshot.rows);
    rows->add_buffer(std::move(buffer));
    next_snapshot.rows = std::move(rows);
  });
  log_ = std::move(next_log);
  logged_row_count_ = 0;
  is_log_full_ = false;
}

void Committer::set_change_feed(std::shared_ptr<ChangeFeed> feed) {
  const std::lock_guard lock(log_mutex_);
  feed_ = std::move(feed);
}

void Committer::run_between_commits(const std::function<void()>& action) {
  const std::lock_guard lock(log_mutex_);
  action();
}

void Committer::sync(SyncReason reason) {
  const std::lock_guard lock(log_mutex_);
  log_.writer.check_writable();
  // A sync rewrites the watermark, which would corrupt a log restored in place. A log that was only
  // moved is still synced.
  if (!log_.writer.is_file_unchanged()) directory_.throw_stale_handle();
  log_.writer.sync(reason);
}

void Committer::expect_manifest(std::uint64_t generation) {
  const std::lock_guard lock(log_mutex_);
  check_usable_locked();
  next_manifest_generation_ = generation;
}

void Committer::notify_readers(std::uint64_t generation) {
  const std::lock_guard lock(log_mutex_);
  manifest_generation_ = generation;
  log_.writer.notify_readers();
}

void Committer::disable_writes() {
  const std::lock_guard lock(log_mutex_);
  log_.writer.disable_writes();
}

void Committer::check_usable() {
  const std::lock_guard lock(log_mutex_);
  check_usable_locked();
}

}  // namespace bitsieve
