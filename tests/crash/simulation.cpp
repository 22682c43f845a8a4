#include "tests/crash/simulation.hpp"

#include "tests/crash/model.hpp"
#include "tests/support/inspected_database.hpp"
#include "tests/support/simulated_disk.hpp"

namespace bitsieve::test {
namespace {

using Outcome = SimulatedDisk::Outcome;
using Operation = SimulatedDisk::Operation;
using Image = SimulatedDisk::Image;

constexpr int session_count = 8;
constexpr int calls_per_session = 8;

void check_state_is_allowed(const State& state, const std::vector<State>& allowed_states) {
  if (std::find(allowed_states.begin(), allowed_states.end(), state) == allowed_states.end()) {
    throw std::logic_error("the rows are not those of any allowed prefix of the batches");
  }
}

std::string get_sync_name(const Operation& operation) {
  const std::string file = operation.path.filename();
  const bool includes_file_kind = std::string_view(operation.reason) == "its contents";
  return (includes_file_kind ? file.substr(0, file.find('-')) + ": " : "") + operation.reason +
         (operation.type == Operation::Type::sync_directory ? " (directory)" : "");
}

RowSource make_row_source(const SimulationSettings& settings) {
  if (settings.scenario == Scenario::format_1) return {4, 300, true};
  if (settings.scenario == Scenario::changing_topics) return {4, 64, settings.seed % 2 == 0, true};
  // One seed in 8 has enough rows for upper graph layers and for node reclamation.
  return {4, settings.seed % 8 == 7 ? 2400U : 40U, settings.seed % 2 == 0};
}

/// Throws unless each int8 rescore vector decodes to its original, which needs the right centroid.
void check_rescore_vectors(const Snapshot& snapshot) {
  const Codebook& codebook = *snapshot.vector_index.codebook;
  AlignedVector<float> expected(codebook.get_padded_dim());
  AlignedVector<float> decoded(codebook.get_padded_dim());
  snapshot.rows->for_each_row([&](Location location) {
    const Row row = snapshot.rows->read_row(location);
    const Record record = row.read_record(snapshot.rows->counters.id_kind, codebook);
    const float norm = codebook.project(record.vector, expected.data());
    decode_rescore_vector(codebook, row.get_rescore_vector(), decoded.data());
    if (compute_reference_score(Metric::l2, expected, decoded) > 0.02 * norm)
      throw std::logic_error("a rescore vector does not decode to its original");
  });
}

class Simulation {
 public:
  explicit Simulation(const SimulationSettings& settings)
      : settings_(settings),
        random_(settings.seed),
        disk_random_(~settings.seed),
        source_(make_row_source(settings)) {}

  SimulationResult run() {
    try {
      mount_initial_disk();
      for (int session = 0; session < session_count && result_.failure.empty(); ++session) {
        run_session();
        // Later sessions would not involve format 1.
        if (result_.format_migration_count > 0) break;
      }
    } catch (const std::exception& error) {
      if (result_.failure.empty()) result_.failure = error.what();
    }
    return result_;
  }

 private:
  bool draw_one_in(std::size_t denominator) { return random_() % denominator == 0; }
  bool is_large() const { return source_.row_count > 1000; }

  InspectedDatabase open_database(SimulatedDisk& disk, const Path& path, Durability durability,
                                  bool has_background_threads) const {
    const OpenOptions options{.dim = source_.dim,
                              .metric = Metric::l2,
                              .durability = durability,
                              .threads = 1,
                              .write_buffer_bytes = is_large() ? 400'000U : 32'768U};
    return {path, options, {disk, has_background_threads}};
  }

  void mount_initial_disk() {
    if (settings_.scenario != Scenario::format_1) return mount_disk({});
    State state;
    for (std::size_t row = 1; row < source_.row_count; ++row) state[row] = 0;
    state.erase(29);
    history_.record_recovery(state, true);
    mount_disk({{"db", read_directory(BITSIEVE_FORMAT_1_DIRECTORY)}});
  }

  void mount_disk(const Image& image) {
    disk_.emplace(directory_ / "live", image, random_());
    disk_->on_operation = [this](const Operation& operation) {
      return intercept_operation(operation);
    };
  }

  Outcome intercept_operation(const Operation& operation) {
    if (is_killed_) return Outcome::kill_process;
    if (!is_large() || disk_random_() % 8 == 0) check_power_failure_on_copy();
    const bool is_sync = operation.reason != nullptr;
    // Most durability bugs involve a sync, so kills are more likely at syncs.
    if (const int remaining_count = operations_until_kill_;
        remaining_count > 0 && (is_sync || disk_random_() % 4 == 0)) {
      is_killed_ = --operations_until_kill_ == 0;
      if (is_killed_) return Outcome::kill_process;
    }
    if (injects_faults_ && disk_random_() % 40 == 0)
      remaining_failures_ = disk_random_() % 2 == 0 ? 1 : 6;
    if (remaining_failures_ > 0) {
      --remaining_failures_;
      ++fault_count_;
      return Outcome::fail;
    }
    if (!is_sync) return Outcome::succeed;
    result_.syncs.insert(get_sync_name(operation));
    if (get_sync_name(operation) != settings_.skipped_sync) return Outcome::succeed;
    operations_since_skip_ = 0;
    return Outcome::skip;
  }

  void check_power_failure_on_copy() {
    constexpr std::size_t checked_operations_after_skip = 16;
    if (!settings_.skipped_sync.empty() &&
        operations_since_skip_++ >= checked_operations_after_skip)
      return;
    if (!result_.failure.empty()) return;
    try {
      const auto allowed_states = history_.get_allowed_states(true);
      check_recovery(disk_->make_power_failure_image(), allowed_states, 2);
    } catch (const std::exception& error) {
      result_.failure = error.what();
    }
  }

  /// Recovers `image` and checks its state, sometimes also after maintenance. While `depth` is
  /// positive, it may simulate a power failure during those steps and recurse.
  void check_recovery(const Image& image, const std::vector<State>& allowed_states, int depth) {
    ++result_.crash_points;
    const Monitor disabled_monitor(nullptr);
    std::optional<Image> interrupted_image;
    {
      SimulatedDisk disk(directory_ / "copy", image, disk_random_());
      std::size_t countdown = disk_random_() % 64;
      disk.on_operation = [&](const Operation&) {
        if (depth > 0 && countdown-- == 0) interrupted_image = disk.make_power_failure_image();
        return Outcome::succeed;
      };
      InspectedDatabase db = open_database(disk, directory_ / "copy/db", Durability::full, false);
      if (source_.has_topics) check_rescore_vectors(*db.get_snapshot());
      const State state = source_.read_state(db);
      check_state_is_allowed(state, allowed_states);
      if (disk_random_() % 4 == 0) {
        if (const auto unfinished = db.stats().unfinished; unfinished && unfinished->is_migration) {
          while (!migrate_batch(db)) {
          }
        } else if (unfinished) {
          db.rebuild(get_rebuild_options(latest_option_index_));
        }
        db.compact();
        if (db.verify().files != read_directory(directory_ / "copy/db").size()) {
          throw std::logic_error("the directory has files that verify did not count");
        }
        check_state_is_allowed(source_.read_state(db), {state});
      }
      disk.on_operation = [](const Operation&) { return Outcome::kill_process; };
    }
    if (interrupted_image) check_recovery(*interrupted_image, allowed_states, depth - 1);
  }

  void write_random_batch(Database& db, Durability durability) {
    State next_state = history_.get_current_state();
    const bool is_removal = draw_one_in(4);
    const std::size_t max_count = is_large() ? source_.row_count : draw_one_in(3) ? 20 : 3;
    const std::size_t count =
        (is_large() && next_state.empty()) || (source_.has_topics && !is_removal)
            ? source_.row_count
            : 1 + random_() % max_count / (is_large() ? 4 : 1);
    const std::size_t first = random_();
    Batch batch;
    std::vector<float> vectors;
    ++write_count_;
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t row = (first + i) % source_.row_count;
      Record record = source_.make_record(row, next_state[row] = write_count_);
      if (is_removal) next_state.erase(row);
      batch.ids.push_back(record.id);
      vectors.insert(vectors.end(), record.vector.begin(), record.vector.end());
      batch.documents.push_back(record.document);
      batch.metadata.push_back(record.metadata);
    }
    batch.vectors = vectors;
    history_.begin_write(next_state);
    if (is_removal) {
      db.remove(batch.ids);
    } else {
      db.upsert(batch);
    }
    history_.acknowledge_write();
    if (durability == Durability::full) history_.make_durable();
  }

  void check_backup(const Database& db) {
    const std::string name = "backup" + std::to_string(++backup_count_);
    db.backup(directory_ / "live" / name);
    const Image image = disk_->make_power_failure_image();
    if (!image.contains(name)) throw std::logic_error("a backup did not survive a power failure");
    write_directory(directory_ / "restored", image.at(name));
    check_state_is_allowed(
        source_.read_state(Database::open(directory_ / "restored", {.readonly = true})),
        history_.get_allowed_states(false));
  }

  /// Every option set keeps the originals, so the rows still equal those of the reference model.
  RebuildOptions get_rebuild_options(std::size_t option_index) const {
    const std::array<RebuildOptions, 4> option_sets{{{.index_dim = 2, .sample = pca_sample_.values},
                                                     {.index_dim = source_.dim},
                                                     {.rescore = Rescore::int4},
                                                     {.rescore = Rescore::int8}}};
    return option_sets.at(option_index);
  }

  void run_rebuild(Database& db, Durability durability) {
    if (const auto unfinished = db.stats().unfinished; unfinished && unfinished->is_migration)
      return check_abandon(db);
    const auto write_or_cancel = [&](const Progress&) {
      if (draw_one_in(2)) write_random_batch(db, durability);
      return !draw_one_in(16);
    };
    const Monitor monitor(write_or_cancel, std::chrono::hours(1));
    try {
      db.rebuild(get_rebuild_options(latest_option_index_ = random_() % 4));
      history_.make_durable();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::cancelled) throw;
    }
  }

  /// Migrates a third of the rows to identical vectors, so that a stale vector appears as a row
  /// that matches no write. Returns whether the migration committed.
  bool migrate_batch(Database& db) const {
    Migration migration = db.migrate({.dim = source_.dim});
    const Pending pending = migration.pending(source_.row_count / 3);
    Vectors vectors{source_.dim};
    for (const auto& record : db.get(pending.ids)) vectors.append(record.value_or(Record{}).vector);
    migration.put(pending, vectors.values);
    if (migration.remaining() > 0) return false;
    migration.commit();
    return true;
  }

  void check_abandon(Database& db) {
    db.abandon();
    if (disk_->make_power_failure_image()["db"].contains("successor")) {
      throw std::logic_error("an abandoned migration reappeared after a power failure");
    }
  }

  void run_random_call(Database& db, Durability durability) {
    const bool is_random_scenario = settings_.scenario == Scenario::random_calls;
    if (!is_random_scenario && draw_one_in(3)) {
      db.compact();
      return history_.make_durable();
    }
    // Most seeds stay in one epoch, which leaves more operations to expose other bugs.
    if (is_random_scenario && settings_.seed % 3 == 1 && draw_one_in(8)) {
      if (draw_one_in(2)) return run_rebuild(db, durability);
      if (migrate_batch(db)) history_.make_durable();
      return;
    }
    if (draw_one_in(24) && backup_count_ < 2) return check_backup(db);
    if (!draw_one_in(6)) return write_random_batch(db, durability);
    if (draw_one_in(8)) {
      db.tune(make_gaussian_vectors(20, source_.dim, random_()).values);
    } else if (draw_one_in(3)) {
      db.compact();
    } else {
      db.checkpoint();
    }
    history_.make_durable();
  }

  /// Runs a random call, and counts the reordering and the centroid reuse that it caused.
  void run_counted_call(InspectedDatabase& db, Durability durability) {
    // A snapshot would delay the reuse of centroids, so only these parts of it are kept.
    const std::weak_ptr old_graph = db.get_snapshot()->vector_index.graph;
    const auto codebook = db.get_snapshot()->vector_index.codebook;
    const bool was_unordered = db.count_ordered_nodes() == 0;
    const std::size_t old_write_count = codebook->get_write_count();
    const std::size_t old_centroid_count = codebook->size();
    run_random_call(db, durability);
    const VectorIndex index = db.get_snapshot()->vector_index;
    if (index.codebook != codebook) return;
    if (index.graph != old_graph.lock() && db.count_ordered_nodes() > 0) {
      ++result_.reordering_count;
      if (was_unordered && settings_.scenario == Scenario::format_1)
        result_.format_migration_count = 1;
    }
    if (codebook->get_write_count() - old_write_count > codebook->size() - old_centroid_count)
      ++result_.centroid_reuse_count;
  }

  /// Returns whether `action` succeeded. Rethrows an error that no injected fault explains.
  template <typename Action>
  bool try_action(Action action) {
    try {
      action();
      return true;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::io_error || (fault_count_ == 0 && !is_killed_)) throw;
      return false;
    }
  }

  void run_session() {
    const Durability durability = draw_one_in(3) ? Durability::process : Durability::full;
    is_killed_ = false;
    fault_count_ = 0;
    injects_faults_ = draw_one_in(3);
    operations_until_kill_ = draw_one_in(4) ? 0 : 1 + static_cast<int>(random_() % 24);
    std::optional<InspectedDatabase> db;
    if (try_action([&] {
          db = open_database(*disk_, directory_ / "live/db", durability,
                             settings_.has_background_threads);
        })) {
      const State state = source_.read_state(*db);
      check_state_is_allowed(state, history_.get_allowed_states(was_power_failure_));
      history_.record_recovery(state, std::exchange(was_power_failure_, false));
      for (int i = 0; i < calls_per_session && !is_killed_; ++i) {
        try_action([&] { run_counted_call(*db, durability); });
        check_state_is_allowed(
            source_.read_state(*db),
            {history_.get_current_state()});  // Reads must succeed after any fault.
      }
      if (draw_one_in(3) && try_action([&] { db->close(); })) history_.make_durable();
    }
    is_killed_ = true;
    db.reset();
    if (draw_one_in(2)) {
      mount_disk(disk_->make_power_failure_image());
      was_power_failure_ = true;
    }
  }

  const SimulationSettings& settings_;
  TemporaryDirectory directory_;
  std::mt19937_64 random_;
  /// Used by `intercept_operation`, which background threads may call.
  std::mt19937_64 disk_random_;
  RowSource source_;
  std::optional<SimulatedDisk> disk_;
  History history_;
  SimulationResult result_;
  std::size_t write_count_ = 0;
  int backup_count_ = 0;
  const Vectors pca_sample_ = make_gaussian_vectors(8, source_.dim, 1);
  std::atomic<std::size_t> latest_option_index_{0};
  bool was_power_failure_ = false;

  std::atomic<bool> is_killed_{false};
  std::atomic<int> operations_until_kill_{0};
  std::atomic<int> fault_count_{0};
  bool injects_faults_ = false;
  int remaining_failures_ = 0;
  std::size_t operations_since_skip_ = 1000;
};

}  // namespace

SimulationResult simulate(const SimulationSettings& settings) { return Simulation(settings).run(); }

}  // namespace bitsieve::test
