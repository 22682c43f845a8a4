#include "engine/maintenance/indexer.hpp"

#include <ranges>

#include "engine/base/progress_phase.hpp"
#include "engine/graph/reachability.hpp"
#include "engine/vector/linkable_table.hpp"

namespace bitsieve {
namespace {

/// A reclamation reads every link list, so it starts only when one node in this many is deleted.
constexpr std::size_t nodes_per_deleted_node = 20;
constexpr std::size_t min_reclaimed_nodes = 256;
/// One step runs for each linked batch, so under constant churn 1.6% more nodes are deleted during
/// a reclamation.
constexpr std::size_t nodes_per_reclamation_step = 16'384;
constexpr std::size_t min_nodes_for_upper_layers = 2048;
/// After a reclamation, a node with fewer links than this is linked again.
constexpr std::size_t min_out_degree = 4;
constexpr int max_relink_attempts = 4;

template <typename Callback>
void for_each_linked_node(const Graph& graph, Callback callback) {
  for (std::size_t index = 0; index < graph.size(); ++index) {
    if (graph.is_linked(to_node_id(index))) callback(to_node_id(index));
  }
}

std::span<const UnlinkedRow> get_next_batch(const VectorIndex& index) {
  return index.unlinked_rows.get_rows() | std::views::take(Linker::max_batch_nodes);
}

}  // namespace

Indexer::Indexer(SnapshotPublisher& publisher, std::size_t thread_count,
                 const std::atomic<bool>& is_reclamation_disabled,
                 std::function<void()> request_checkpoint)
    : publisher_(publisher),
      is_reclamation_disabled_(is_reclamation_disabled),
      request_checkpoint_(std::move(request_checkpoint)),
      pool_(thread_count),
      graph_(publisher.get()->vector_index.graph),
      linker_(std::make_unique<Linker>(*graph_, *publisher.get()->vector_index.codebook, pool_)) {
  const auto snapshot = publisher.get();
  const LiveNodes& live_nodes = snapshot->vector_index.live_nodes;
  std::size_t linked_count = 0;
  for (std::size_t index = 0; index < graph_->size(); ++index)
    linked_count +=
        live_nodes.accepts(to_node_id(index)) || graph_->is_linked(to_node_id(index)) ? 1 : 0;
  linked_node_count_ = linked_count;
}

bool Indexer::run_step() {
  const auto lock = mutex_.lock_cancellably();
  return run_step_locked();
}

void Indexer::link_until(std::uint64_t dequeued_count) {
  const auto get_dequeued_count = [this] {
    return publisher_.get()->vector_index.unlinked_rows.get_dequeued_count();
  };
  const std::uint64_t initial_count = get_dequeued_count();
  const ProgressPhase phase("linking", dequeued_count - std::min(initial_count, dequeued_count));
  for (std::uint64_t count = initial_count; count < dequeued_count; count = get_dequeued_count()) {
    phase.report(count - initial_count);
    run_step();
  }
}

void Indexer::finish_indexing(bool should_reclaim_all) {
  const std::uint64_t enqueued_count =
      publisher_.get()->vector_index.unlinked_rows.get_enqueued_count();
  link_until(enqueued_count);
  finish_reclamation();
  {
    const auto lock = mutex_.lock_cancellably();
    const auto snapshot = publisher_.get();
    if (!reclamation_ && (should_reclaim_all || is_reclamation_due(*snapshot)))
      begin_reclamation(*snapshot);
  }
  finish_reclamation();
  const auto lock = mutex_.lock_cancellably();
  if (should_reclaim_all || needs_reachability_check_ ||
      nodes_since_reachability_check_ > linked_node_count_ / 8)
    relink_unreachable_nodes();
}

void Indexer::finish_reclamation() {
  auto lock = mutex_.lock_cancellably();
  const ProgressPhase phase("repairing the graph", reclamation_ ? reclamation_->node_count : 0,
                            reclamation_ ? reclamation_->next_node : 0);
  for (const std::uint64_t reclamation_number = reclamation_count_;
       reclamation_ && reclamation_count_ == reclamation_number;) {
    const std::size_t processed_count = reclamation_->next_node;
    run_step_locked();
    lock.unlock();  // Lets a checkpoint or a writer acquire the mutex between steps.
    phase.report(processed_count);
    lock = mutex_.lock_cancellably();
  }
}

bool Indexer::is_reclamation_due(const Snapshot& snapshot) const {
  if (is_reclamation_disabled_) return false;
  const std::size_t deleted_count = linked_node_count_ - snapshot.vector_index.live_nodes.size();
  const bool is_requested = graph_->is_reclamation_requested.exchange(false);
  if (deleted_count < min_reclaimed_nodes) return false;
  if (postponement_count_ > 0) return deleted_count > linked_node_count_ / 4;
  return is_requested || deleted_count >= linked_node_count_ / nodes_per_deleted_node;
}

bool Indexer::run_step_locked() {
  mutex_.assert_held();
  if (needs_reachability_check_) relink_unreachable_nodes();
  const auto snapshot = publisher_.get();
  if (!reclamation_ && is_reclamation_due(*snapshot)) begin_reclamation(*snapshot);
  if (reclamation_) {
    // Linking pauses while many nodes are deleted, because it would be slow and produce poor links.
    const bool is_urgent = reclamation_->deleted_node_count > linked_node_count_ / 4;
    run_reclamation_step(*snapshot);
    if (is_urgent && reclamation_) return true;
  }
  const auto current_snapshot = publisher_.get();
  if (current_snapshot->vector_index.unlinked_rows.size() == 0)
    return reclamation_ || current_snapshot != snapshot;
  link_next_batch(*current_snapshot);
  return true;
}

// If a step throws, the nodes stay without rows, like those of deleted rows.
std::vector<NodeId> Indexer::append_nodes(const Snapshot& snapshot,
                                          std::span<const UnlinkedRow> rows) {
  const VectorIndex& index = snapshot.vector_index;
  std::vector<Location> locations;
  for (const UnlinkedRow& row : rows) {
    snapshot.rows->read_row(row.location);  // A corrupt row must not leave nodes at every attempt.
    locations.push_back(row.location);
  }
  const NoiseShaper* const shaper =
      shaper_cache_.refresh(*snapshot.rows, index, rows.size(), index.unlinked_rows.size());
  const std::size_t first_node = graph_->size();
  graph_->reserve_row_ids(snapshot.rows->counters.row_id_limit);
  graph_->grow(first_node + rows.size());
  std::vector<NodeId> node_ids;
  std::vector<std::byte*> codes;
  for (const UnlinkedRow& row : rows) {
    node_ids.push_back(to_node_id(first_node + node_ids.size()));
    codes.push_back(graph_->edit_code(node_ids.back()));
    std::copy_n(row.code, graph_->get_code_layout().bytes, codes.back());
    // In a log of format 1, this bit is arbitrary.
    graph_->get_code_layout().mark_noise_shaped(codes.back(), false);
  }
  if (shaper != nullptr) shape_row_codes(*shaper, *snapshot.rows, locations, codes, pool_);
  const std::experimental::scope_exit count_linked_nodes([&] {
    linked_node_count_ +=
        std::ranges::count_if(node_ids, [&](NodeId node_id) { return graph_->is_linked(node_id); });
  });
  linker_->link_nodes(node_ids, *index.entry_points, LinkableTable(*snapshot.rows, index, rows));
  for (std::size_t i = 0; i < rows.size(); ++i) graph_->assign_row(node_ids[i], rows[i].row_id);
  nodes_since_reachability_check_ += rows.size();
  return node_ids;
}

void Indexer::link_next_batch(const Snapshot& snapshot) {
  const VectorIndex& index = snapshot.vector_index;
  const auto batch = get_next_batch(index);
  std::vector<UnlinkedRow> new_rows;
  std::vector<RowId> deleted_row_ids;
  for (const UnlinkedRow& row : batch) {
    // The row has a node if an earlier attempt failed after linking it.
    if (graph_->find_linked_node(row.row_id) != invalid_node_id) continue;
    snapshot.rows->is_live(row.location) ? new_rows.push_back(row)
                                         : deleted_row_ids.push_back(row.row_id);
  }
  const std::vector<NodeId> node_ids = append_nodes(snapshot, new_rows);

  auto entry_points = std::make_shared<EntryPoints>(*index.entry_points);
  entry_points->add_missing_entries(*graph_, node_ids,
                                    LinkableTable(*snapshot.rows, index, new_rows));
  reclaimed_row_ids_.reserve(reclaimed_row_ids_.size() + deleted_row_ids.size());
  publisher_.update([&](Snapshot& next_snapshot) {
    VectorIndex& next_index = next_snapshot.vector_index;
    BITSIEVE_CHECK(next_index.unlinked_rows.get_dequeued_count() ==
                   index.unlinked_rows.get_dequeued_count());
    for (const UnlinkedRow& row : batch) {
      if (next_snapshot.rows->is_live(row.location))
        next_index.live_nodes.insert(graph_->find_node(row.row_id));
    }
    next_index.entry_points = entry_points;
    next_index.unlinked_rows.pop(batch.size());
  });
  reclaimed_row_ids_.append_range(deleted_row_ids);
  const auto next_snapshot = publisher_.get();
  if (!reclamation_ && next_snapshot->vector_index.live_nodes.size() >=
                           std::max(min_nodes_for_upper_layers,
                                    entry_points->upper_layers->get_population_size() * 3 / 2)) {
    rebuild_entry_points(*next_snapshot);
    relink_unreachable_nodes();
  }
}

void Indexer::begin_reclamation(const Snapshot& snapshot) {
  const VectorIndex& index = snapshot.vector_index;
  Reclamation reclamation{.node_count = graph_->size()};
  reclamation.deleted_nodes.grow(reclamation.node_count);
  for_each_linked_node(*graph_, [&](NodeId node_id) {
    if (!index.live_nodes.accepts(node_id)) reclamation.deleted_nodes.insert(node_id);
  });
  // After a failure, a row that is still queued may have a node. It stays until the row is
  // dequeued.
  for (const UnlinkedRow& row : get_next_batch(index)) {
    if (const NodeId node_id = graph_->find_linked_node(row.row_id); node_id != invalid_node_id)
      reclamation.deleted_nodes.erase(node_id);
  }
  reclamation.deleted_node_count = reclamation.deleted_nodes.size();
  if (reclamation.deleted_node_count == 0) return;
  graph_->reclaimed_change_count = snapshot.rows->counters.change_count;
  reclamation_ = std::move(reclamation);
  ++reclamation_count_;
}

void Indexer::run_reclamation_step(const Snapshot& snapshot) {
  const std::size_t step_end =
      std::min(reclamation_->node_count, reclamation_->next_node + nodes_per_reclamation_step);
  linker_->replace_deleted_links(reclamation_->next_node, step_end, reclamation_->deleted_nodes,
                                 snapshot.vector_index.live_nodes);
  reclamation_->next_node = step_end;
  if (step_end == reclamation_->node_count) unlink_deleted_nodes(snapshot);
}

void Indexer::unlink_deleted_nodes(const Snapshot& snapshot) {
  const LiveNodes& live_nodes = snapshot.vector_index.live_nodes;
  rebuild_entry_points(snapshot);
  const NodeSet deleted_nodes = std::move(reclamation_->deleted_nodes);
  reclamation_.reset();
  needs_reachability_check_ = true;
  graph_->begin_link_batch();
  deleted_nodes.for_each([&](NodeId node_id) {
    Links links;
    graph_->read_links(node_id, links);
    for (const NodeId link : links) graph_->decrement_in_degree(link);
    BITSIEVE_DCHECK(!live_nodes.accepts(node_id));
    graph_->unlink(node_id);
    --linked_node_count_;
    if (const RowId row_id = graph_->get_row_id(node_id); row_id != invalid_row_id)
      reclaimed_row_ids_.push_back(row_id);
  });

  std::vector<NodeId> low_out_degree_nodes;
  std::vector<NodeId> low_in_degree_nodes;
  for_each_linked_node(*graph_, [&](NodeId node_id) {
    if (!live_nodes.accepts(node_id)) return;
    Links links;
    graph_->read_links(node_id, links);
    if (links.size < min_out_degree) {
      low_out_degree_nodes.push_back(node_id);
    } else if (graph_->get_in_degree(node_id) < linker_->get_min_in_degree()) {
      low_in_degree_nodes.push_back(node_id);
    }
  });
  linker_->add_reverse_links(low_in_degree_nodes, live_nodes);
  relink_nodes(low_out_degree_nodes, *publisher_.get()->vector_index.entry_points, snapshot);
  relink_unreachable_nodes();
  request_checkpoint_();
}

void Indexer::rebuild_entry_points(const Snapshot& snapshot) {
  const LiveNodes& live_nodes = snapshot.vector_index.live_nodes;
  auto entry_points = std::make_shared<EntryPoints>(*snapshot.vector_index.entry_points);
  if (std::erase_if(entry_points->centroid_entries,
                    [&](NodeId entry) { return !live_nodes.accepts(entry); }) > 0) {
    PageVector<NodeId> candidates;
    for_each_linked_node(*graph_, [&](NodeId node_id) {
      if (live_nodes.accepts(node_id)) candidates.push_back(node_id);
    });
    entry_points->add_missing_entries(*graph_, candidates, live_nodes);
  }
  entry_points->upper_layers = std::make_shared<UpperLayers>(
      UpperLayers::build(*graph_, *snapshot.vector_index.codebook, live_nodes));
  publisher_.update(
      [&](Snapshot& next_snapshot) { next_snapshot.vector_index.entry_points = entry_points; });
}

void Indexer::relink_unreachable_nodes() {
  const auto snapshot = publisher_.get();
  // The upper layers and the partitions are omitted, because they could lead the search for
  // neighbours into the same disconnected component.
  const EntryPoints centroid_entry_points{
      .centroid_entries = snapshot->vector_index.entry_points->centroid_entries,
      .uses_partitions = false};
  for (int attempt = 0; attempt < max_relink_attempts; ++attempt) {
    const auto unreachable_nodes =
        find_unreachable_nodes(*graph_, centroid_entry_points, snapshot->vector_index.live_nodes);
    if (unreachable_nodes.empty()) break;
    relink_nodes(unreachable_nodes, centroid_entry_points, *snapshot);
  }
  nodes_since_reachability_check_ = 0;
  needs_reachability_check_ = false;
}

void Indexer::relink_nodes(std::span<const NodeId> node_ids, const EntryPoints& entry_points,
                           const Snapshot& snapshot) {
  for (const auto batch : node_ids | std::views::chunk(Linker::max_batch_nodes))
    linker_->link_nodes(batch, entry_points, LinkableTable(*snapshot.rows, snapshot.vector_index));
}

void Indexer::prepare_reordering(std::size_t list_bytes) {
  const ProgressPhase phase("repairing the graph", reclamation_ ? reclamation_->node_count : 0);
  while (reclamation_) {
    phase.report(reclamation_->next_node);
    run_reclamation_step(*publisher_.get());
  }
  const std::size_t capacity = LinkList::compute_capacity(list_bytes, linked_node_count_);
  const bool needed_check = std::exchange(needs_reachability_check_, true);
  if (linker_->limit_lists(capacity, publisher_.get()->vector_index.live_nodes) || needed_check)
    relink_unreachable_nodes();
  needs_reachability_check_ = false;
}

void Indexer::replace_graph(std::shared_ptr<Graph> graph,
                            std::shared_ptr<const EntryPoints> entry_points,
                            std::span<const NodeId> old_node_ids) {
  BITSIEVE_CHECK(!reclamation_ && graph->size() == linked_node_count_);
  graph->reclaimed_change_count = graph_->reclaimed_change_count.load();
  auto linker = std::make_unique<Linker>(*graph, *publisher_.get()->vector_index.codebook, pool_);
  publisher_.update([&](Snapshot& next_snapshot) {
    VectorIndex& index = next_snapshot.vector_index;
    if (!old_node_ids.empty() || graph->size() == 0) {
      index.live_nodes = LiveNodes::select(graph->size(), [&](NodeId node_id) {
        return index.live_nodes.accepts(old_node_ids[to_index(node_id)]);
      });
    }
    index.graph = graph;
    index.entry_points = std::move(entry_points);
  });
  linker_ = std::move(linker);
  graph_ = std::move(graph);
}

}  // namespace bitsieve
