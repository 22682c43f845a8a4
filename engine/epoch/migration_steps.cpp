#include "engine/epoch/migration_steps.hpp"

#include "engine/integrity/integrity.hpp"
#include "engine/schema/validation.hpp"
#include "engine/write/create.hpp"

namespace bitsieve {
namespace {

/// `read_pending_rows` returns fewer rows than requested once their text reaches this size.
constexpr std::size_t max_pending_text_bytes = std::size_t{256} << 20;

std::string describe_migration_target(const Settings& settings) {
  return format_text("dim {}, metric {} and {}", settings.dim, to_string(settings.metric),
                     settings.model ? "model \"" + *settings.model + '"' : "model unset");
}

}  // namespace

Settings begin_migration(EpochManager& epoch_manager, const MigrateOptions& options) {
  check_options(OpenOptions{.dim = options.dim, .metric = options.metric, .model = options.model});
  Settings target = make_next_epoch_settings(epoch_manager.get_writer()->get_settings());
  target.dim = target.index_dim = options.dim;
  target.metric = options.metric.value_or(target.metric);
  target.model = options.model;
  target.rotation_seed = target.epoch + 1;

  if (const auto existing = epoch_manager.read_pending_settings();
      existing && existing->is_migration_epoch()) {
    if (existing->dim != options.dim || (options.model && existing->model != options.model) ||
        (options.metric && existing->metric != options.metric)) {
      throw_invalid_parameter(
          {"dim", "metric", "model"},
          "a migration with {} is in progress; abort it before starting one with {}",
          describe_migration_target(*existing), describe_migration_target(target));
    }
  } else {
    epoch_manager.remove_pending_epoch();
    create_epoch_files(epoch_manager.get_directory().with_pending_manifest(),
                       Manifest::make_initial(target), nullptr);
  }
  return epoch_manager.open_pending_epoch().get_settings();
}

PendingEpoch& open_migration(EpochManager& epoch_manager,
                             std::optional<std::uint64_t> expected_id) {
  const auto settings = epoch_manager.read_pending_settings();
  if (expected_id && (!settings || settings->database_id != expected_id)) {
    throw_invalid_argument("this migration was committed or aborted");
  }
  if (!settings || !settings->is_migration_epoch())
    throw_invalid_parameter({"next_vectors"}, "next_vectors needs a migration in progress");
  return epoch_manager.open_pending_epoch();
}

Pending read_pending_rows(PendingEpoch& pending_epoch, std::size_t max_row_count) {
  const auto source = pending_epoch.reconcile()->rows;
  std::size_t& cursor = pending_epoch.pending_cursor;
  const auto get_next_rows = [&] {
    return pending_epoch.get_next_pending_rows(*source, cursor, source->counters.row_id_limit,
                                               max_row_count, max_pending_text_bytes);
  };
  auto rows = get_next_rows();
  if (rows.empty()) {
    cursor = 0;
    rows = get_next_rows();
  }
  Pending pending;
  for (const Location location : rows) {
    const Row row = source->read_row(location);
    pending.ids.push_back(row.read_id(source->counters.id_kind));
    pending.documents.emplace_back(row.read_document());
    pending.metadata.emplace_back(row.read_metadata());
    pending.versions.push_back(row.get_version());
  }
  return pending;
}

void commit_migration(EpochManager& epoch_manager, PendingEpoch& pending_epoch) {
  const auto check_and_finish_copy = [&] {
    const auto source = pending_epoch.reconcile();
    if (const std::size_t pending_count = pending_epoch.get_pending_row_count();
        pending_count > 0) {
      throw_invalid_argument("the migration cannot be committed: {} {} pending", pending_count,
                             pending_count == 1 ? "row is" : "rows are");
    }
    // An empty write copies the source's counters and resume tokens.
    pending_epoch.write_rows(*source->rows, {}, {});
  };
  check_and_finish_copy();
  pending_epoch.get_writer().checkpoint();
  // The pending epoch may have been on disk for weeks, and is about to become the only copy, so it
  // is verified before the switch.
  verify_database(epoch_manager.get_directory().with_pending_manifest());
  epoch_manager.switch_epoch(check_and_finish_copy, check_and_finish_copy);
}

}  // namespace bitsieve
