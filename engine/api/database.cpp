#include "bitsieve/database.hpp"

#include <new>

#include "engine/api/calls.hpp"
#include "engine/epoch/migration_steps.hpp"
#include "engine/epoch/rebuild.hpp"
#include "engine/integrity/integrity.hpp"
#include "engine/query/duplicates.hpp"
#include "engine/sizing/stats.hpp"
#include "engine/sizing/sweep.hpp"
#include "engine/write/create.hpp"

namespace bitsieve {
namespace {

constexpr std::size_t max_tuning_queries = 1000;
constexpr std::size_t min_tuning_queries = 20;

void write_batch(Handle& handle, WriteRequest request, const WriteOptions& options) {
  check_options(options);
  if (const auto& token = options.resume_token)
    request.token_changes = {{token->key, token->value}};
  if (!request.batch->next_vectors.empty())
    return upsert_into_both_epochs(handle, request, options);
  const auto guard = handle.begin_vector_write(options.expected_model);
  check_batch(*request.batch, guard.writer->get_settings());
  guard.writer->write(request);
}

/// Validates `queries`, and checks that they come from the model of the snapshot.
void check_query_vectors(Handle& handle, const Handle::CallGuard& guard,
                         std::span<const float> queries, bool is_single,
                         std::optional<std::uint64_t> expected_model) {
  check_queries(queries, is_single, guard.get_settings());
  // A writable handle commits its own migrations, so only an explicit `expected_model` is checked.
  if (queries.empty() || (guard.writer && !expected_model)) return;
  handle.get_model_binding().check(guard.get_settings(), expected_model);
}

/// Returns the directory for an operation that reads only files, and so need not keep the handle
/// open.
DatabaseDirectory get_directory(Handle& handle) {
  const auto guard = handle.begin_read();
  return handle.get_directory();
}

}  // namespace

Database::Database(std::shared_ptr<Handle> handle) : handle_(std::move(handle)) {}
Database::Database(Database&& other) noexcept = default;

Database& Database::operator=(Database&& other) noexcept {
  const Database previous(std::exchange(handle_, std::move(other.handle_)));
  return *this;
}

Database::~Database() {
  if (handle_ && handle_->is_inherited_by_fork()) {
    // The handle is leaked deliberately: its destructor would join threads that exist only in the
    // parent process.
    [[maybe_unused]] const auto* const leaked_handle =
        new (std::nothrow) std::shared_ptr(std::move(handle_));
  }
  try {
    const Monitor null_monitor(nullptr);
    close();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // No write is lost, because the next open replays the log.
  }
}

Database Database::open(const std::filesystem::path& path, const OpenOptions& options) {
  const ShortCallScope scope;
  return translate_exceptions([&] { return Database(std::make_unique<Handle>(path, options)); });
}

DatabaseSettings Database::read_settings(const std::filesystem::path& path) {
  return translate_exceptions([&] {
    const Manifest manifest = Manifest::read(open_database_directory(
        get_system_file_system(), resolve_database_path(path), {.readonly = true}));
    return collect_settings(manifest.settings, manifest.counters);
  });
}

RepairReport Database::repair(const std::filesystem::path& source,
                              const std::filesystem::path& destination) {
  return translate_exceptions([&] {
    return repair_database({get_system_file_system(), resolve_database_path(source)}, destination);
  });
}

void Database::upsert(const Batch& batch, const WriteOptions& options) {
  run_call(handle_, [&](Handle& handle) { write_batch(handle, {.batch = &batch}, options); });
}

std::vector<Id> Database::insert_rows(Batch batch, const WriteOptions& options) {
  return run_call(handle_, [&](Handle& handle) {
    if (!batch.ids.empty())
      throw_invalid_argument("insert_rows allocates the ids, so batch.ids must be empty");
    const std::size_t dim = handle.get_dim();
    if (batch.vectors.size() % dim != 0) {
      throw_invalid_argument(
          "batch.vectors: expected a multiple of {} values (the dimension), got {}", dim,
          batch.vectors.size());
    }
    batch.ids.resize(batch.vectors.size() / dim);
    write_batch(handle, {.batch = &batch, .allocated_ids = batch.ids}, options);
    return std::move(batch.ids);
  });
}

void Database::validate_batch(const Batch& batch) const {
  run_call(handle_, [&](Handle& handle) {
    const auto guard = handle.begin_read();
    check_batch(batch, guard.get_settings());
    check_id_kind(batch.ids, guard.snapshot->rows->counters.id_kind);
    if (!batch.next_vectors.empty()) validate_next_vectors(handle, batch);
  });
}

std::vector<ResumeToken> Database::list_resume_tokens() const {
  return run_call(handle_, [&](Handle& handle) {
    const auto rows = handle.begin_read().snapshot->rows;
    std::vector<ResumeToken> tokens;
    for (const auto& [key, value] : rows->get_resume_tokens()) tokens.push_back({key, value});
    return tokens;
  });
}

void Database::remove_resume_token(std::string_view key) {
  run_call(handle_, [&](Handle& handle) {
    WriteRequest request{.token_changes = {{std::string(key), std::nullopt}}};
    handle.begin_write().writer->write(request);
  });
}

std::size_t Database::remove(std::span<const Id> ids) {
  return run_call(handle_, [&](Handle& handle) {
    WriteRequest request{.removals = ids};
    handle.begin_write().writer->write(request);
    return request.removed_count;
  });
}

std::size_t Database::remove_where(std::string_view where) {
  return run_call(handle_, [&](Handle& handle) {
    const Filter filter = Filter::parse(where);
    if (filter.is_match_all())
      throw_invalid_parameter({"where"}, "where is empty, which would delete every row");
    WriteRequest request{.where = &filter};
    handle.begin_write().writer->write(request);
    return request.removed_count;
  });
}

std::vector<std::optional<Record>> Database::get(std::span<const Id> ids) const {
  return run_call(handle_, [&](Handle& handle) {
    const auto rows = handle.begin_read().snapshot->rows;
    check_id_kind(ids, rows->counters.id_kind);
    std::vector<std::optional<Record>> records(ids.size());
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (const Location location = rows->find(ids[i]); location != invalid_location) {
        records[i] = rows->read_record(location);
      }
    }
    return records;
  });
}

bool Database::contains(const Id& id) const {
  return run_call(handle_, [&](Handle& handle) {
    const auto rows = handle.begin_read().snapshot->rows;
    return get_id_kind(id) == rows->counters.id_kind && rows->find(id) != invalid_location;
  });
}

std::size_t Database::size() const {
  return run_call(handle_,
                  [&](Handle& handle) { return handle.begin_read().snapshot->rows->size(); });
}

std::size_t Database::dim() const {
  return run_call(handle_, [&](Handle& handle) { return handle.get_dim(); });
}

std::size_t Database::count(std::string_view where) const {
  return run_call(handle_, [&](Handle& handle) {
    const auto rows = handle.begin_read().snapshot->rows;
    return Selection(*rows, Filter::parse(where)).size();
  });
}

Cursor Database::scan(std::string_view where) const {
  return run_call(handle_, [&](Handle& handle) {
    return open_cursor(handle.begin_read().snapshot->rows, Filter::parse(where));
  });
}

Hits Database::search(std::span<const float> query, const SearchOptions& options) const {
  return run_call(handle_, [&](Handle& handle) {
    const auto guard = handle.begin_read();
    check_query_vectors(handle, guard, query, true, options.expected_model);
    const auto run_search = [&] {
      return create_executor(guard, options, handle.get_query_meter()).search_nearest(query);
    };
    ResultCache& cache = handle.get_result_cache();
    if (!cache.is_enabled()) return run_search();
    check_options(options);
    std::string key = ResultCache::make_key(query, options);
    if (auto cached_hits = cache.find(*guard.snapshot, key)) return std::move(*cached_hits);
    Hits hits = run_search();
    cache.add(*guard.snapshot, std::move(key), hits);
    return hits;
  });
}

std::vector<Hits> Database::search_batch(std::span<const float> queries,
                                         const SearchOptions& options) const {
  return run_long_call(handle_, [&](Handle& handle) {
    const auto guard = handle.begin_read();
    check_query_vectors(handle, guard, queries, false, options.expected_model);
    const std::size_t thread_count =
        options.threads != 0 ? options.threads : handle.get_thread_count();
    return create_executor(guard, options, handle.get_query_meter())
        .search_batch(queries, thread_count);
  });
}

Hits Database::search_range(std::span<const float> query, double threshold,
                            const RangeOptions& options) const {
  return run_call(handle_, [&](Handle& handle) {
    const auto guard = handle.begin_read();
    check_query_vectors(handle, guard, query, true, options.expected_model);
    check_threshold(threshold);
    if (options.limit == 0U) throw_invalid_parameter({"limit"}, "limit must be at least 1, got 0");
    const SearchOptions search_options{.k = options.limit.value_or(max_row_ids),
                                       .where = options.where,
                                       .recall = options.recall,
                                       .exact = options.exact};
    return create_executor(guard, search_options, handle.get_query_meter())
        .search_range(query, threshold);
  });
}

Hits Database::similar(const Id& id, const SearchOptions& options) const {
  return run_call(handle_, [&](Handle& handle) {
    const auto guard = handle.begin_read();
    const QueryExecutor executor = create_executor(guard, options, handle.get_query_meter());
    const RowTable& rows = executor.get_rows();
    const Location location =
        get_id_kind(id) == rows.counters.id_kind ? rows.find(id) : invalid_location;
    if (location == invalid_location) {
      std::visit(
          [](const auto& value) {
            throw_error(ErrorCode::not_found, "no row has the id {}", value);
          },
          id);
    }
    std::vector<float> vector_buffer;
    return executor.search_nearest(rows.read_vector(location, vector_buffer),
                                   rows.get_row_id(location));
  });
}

std::vector<std::vector<Id>> Database::duplicates(double threshold, std::string_view where) const {
  return run_long_call(handle_, [&](Handle& handle) {
    check_threshold(threshold);
    const Filter filter = Filter::parse(where);
    const auto guard = handle.begin_read();
    return find_duplicates(*guard.snapshot, Selection(*guard.snapshot->rows, filter), threshold,
                           handle.get_thread_count());
  });
}

CalibrationStats Database::tune(std::span<const float> queries, std::size_t k) {
  return run_long_call(handle_, [&](Handle& handle) {
    handle.begin_epoch_call().epoch_manager->refresh_pending_row_count();
    const auto guard = handle.begin_maintenance();
    const Settings& settings = guard.writer->get_settings();
    check_queries(queries, false, settings);
    check_options(SearchOptions{.k = k});
    const std::size_t query_count = queries.size() / settings.dim;
    if (query_count > 0 && query_count < min_tuning_queries) {
      throw_invalid_argument("tuning needs at least {} queries, got {}", min_tuning_queries,
                             query_count);
    }
    auto tuning = std::make_shared<TuningQueries>(TuningQueries{k});
    const std::size_t sample_count = std::min(query_count, max_tuning_queries);
    for (std::size_t i = 0; i < sample_count; ++i) {
      const auto query =
          queries.subspan(i * query_count / sample_count * settings.dim, settings.dim);
      tuning->queries.insert(tuning->queries.end(), query.begin(), query.end());
    }
    guard.writer->tune(query_count > 0 ? tuning : nullptr);
    return collect_stats(handle.get_directory(), *guard.writer->get_snapshot()).calibration;
  });
}

Evaluation Database::evaluate(const EvaluateOptions& options) const {
  return run_long_call(handle_, [&](Handle& handle) {
    const auto guard = handle.begin_read();
    check_query_vectors(handle, guard, options.queries, false, options.search.expected_model);
    return evaluate_snapshot(handle, guard, options);
  });
}

Sweep Database::sweep(const SweepOptions& options) const {
  return run_long_call(handle_, [&](Handle& handle) {
    const auto guard = handle.begin_read();
    check_query_vectors(handle, guard, options.queries, false, std::nullopt);
    return sweep_database(*guard.snapshot, options, handle.get_thread_count());
  });
}

RebuildReport Database::rebuild(const RebuildOptions& options) {
  return run_long_call(handle_, [&](Handle& handle) {
    check_query_vectors(handle, handle.begin_read(), options.queries, false, std::nullopt);
    if (options.dry_run)
      return estimate_rebuild(*handle.begin_read().snapshot, options, handle.get_thread_count());
    return rebuild_database(*handle.begin_epoch_call().epoch_manager, options,
                            handle.get_thread_count(), handle.get_close_token());
  });
}

Migration Database::migrate(const MigrateOptions& options) {
  return run_call(handle_, [&](Handle& handle) {
    const auto guard = handle.begin_epoch_call();
    const auto claim = guard.epoch_manager->claim_pending_epoch();
    const Settings target = begin_migration(*guard.epoch_manager, options);
    return Migration(handle_, target.database_id, target.dim);
  });
}

void Database::abandon() {
  run_call(handle_, [&](Handle& handle) {
    const auto guard = handle.begin_epoch_call();
    const auto claim = guard.epoch_manager->claim_pending_epoch();
    guard.epoch_manager->remove_pending_epoch();
  });
}

DatabaseSettings Database::get_settings() const {
  return run_call(handle_, [&](Handle& handle) {
    const auto rows = handle.begin_read().snapshot->rows;
    return collect_settings(rows->get_settings(), rows->counters);
  });
}

Stats Database::stats() const {
  return run_call(handle_, [&](Handle& handle) {
    const auto guard = handle.begin_read();
    Stats stats = collect_stats(handle.get_directory(), *guard.snapshot);
    stats.queries = handle.get_query_meter().get_totals();
    if (guard.writer) stats.background_error = guard.writer->get_background_error();
    return stats;
  });
}

void Database::checkpoint() {
  run_call(handle_, [&](Handle& handle) {
    const auto guard = handle.begin_maintenance();
    guard.writer->checkpoint();
    guard.writer->check_compaction();
  });
}

void Database::compact() {
  run_long_call(handle_, [&](Handle& handle) {
    compact_database(*handle.begin_epoch_call().epoch_manager, handle.get_thread_count(),
                     handle.get_close_token());
  });
}

VerifyReport Database::verify() const {
  return run_long_call(
      handle_, [&](Handle& handle) { return verify_with_migration(get_directory(handle)); });
}

void Database::backup(const std::filesystem::path& destination) const {
  run_long_call(handle_,
                [&](Handle& handle) { backup_database(get_directory(handle), destination); });
}

void Database::close() {
  if (!handle_) return;
  // `run_call` would complete a cancelled close, and so wait for the running calls again.
  const ShortCallScope scope;
  translate_exceptions([handle = handle_] { handle->close(); });
}

}  // namespace bitsieve
