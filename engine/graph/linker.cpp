#include "engine/graph/linker.hpp"

#include <algorithm>

#include "engine/base/checksum.hpp"
#include "engine/base/progress_phase.hpp"

namespace bitsieve {
namespace {

/// The beam width for linking (efConstruction in HNSW).
constexpr std::size_t build_beam_width = 80;
/// The number of partitions that are scanned for the neighbours of a new node.
constexpr std::size_t build_partition_count = 16;
/// The free capacity left in a pruned list, so that the next link does not trigger pruning again.
constexpr std::size_t list_slack = 4;
/// The maximum number of pinned edges per list and batch.
constexpr std::size_t max_pinned_edges = 8;
/// The maximum cost of one search, in scored codes. It is reached only in a region of deleted
/// nodes.
constexpr std::size_t build_search_budget = 20'000;
/// The `BeamSettings::max_ties` for linking.
constexpr std::size_t build_max_ties = 8;
/// Only this many nearest candidates are considered as replacements for deleted neighbours.
constexpr std::size_t max_replacement_candidates = 64;

bool contains_node(std::span<const NodeId> node_ids, NodeId node_id) {
  return std::find(node_ids.begin(), node_ids.end(), node_id) != node_ids.end();
}

}  // namespace

Linker::Linker(Graph& graph, const Codebook& codebook, ThreadPool& pool)
    : graph_(graph),
      codebook_(codebook),
      pool_(pool),
      workers_(pool.size()),
      min_links_(graph.get_degree() / 4 + 4),
      max_initial_links_(graph.get_degree() / 2 + 4) {}

Linker::Worker& Linker::get_worker(std::size_t index) {
  if (!workers_[index]) workers_[index] = std::make_unique<Worker>(graph_, codebook_);
  return *workers_[index];
}

void Linker::begin_batch() {
  list_capacity_ = std::min(graph_.begin_link_batch(), max_list_capacity_);
}

template <typename Process>
void Linker::for_each_node(std::size_t first, std::size_t last, Process process) {
  constexpr std::size_t nodes_per_task = 64;
  const std::size_t task_count = (last - first + nodes_per_task - 1) / nodes_per_task;
  pool_.for_each(task_count, [&](std::size_t task, std::size_t thread_index) {
    const std::size_t start = first + task * nodes_per_task;
    for (std::size_t index = start; index < std::min(last, start + nodes_per_task); ++index)
      process(to_node_id(index), get_worker(thread_index));
  });
}

void Linker::select_links(NodeId node_id, std::span<const NodeId> preceding_nodes,
                          const EntryPoints& entry_points, const LinkableRows& rows, Worker& worker,
                          LinkSelection& selection) const {
  worker.estimator.set_source_row(codebook_, rows.get_rescore_vector(node_id));
  const auto tie_break_seed = static_cast<std::uint32_t>(mix_hash(to_index(node_id)));
  worker.beam.start(graph_, worker.estimator, rows,
                    {.width = build_beam_width,
                     .max_ties = build_max_ties,
                     .tie_break_seed = tie_break_seed,
                     .excluded_node = node_id,
                     .partition_count = build_partition_count});
  entry_points.seed_beam(graph_, worker.estimator, worker.beam, node_id);
  worker.beam.search_graph(build_search_budget);
  // A partition scan also finds reclaimed nodes, which must never be linked again.
  const NodeId rejected_node = worker.beam.get_nearest_rejected_node();
  selection.nearest_deleted_node =
      rejected_node != invalid_node_id && graph_.is_linked(rejected_node) ? rejected_node
                                                                          : invalid_node_id;
  worker.candidates.clear();
  worker.beam.collect_results(worker.candidates);
  selection.nearest_linked_node =
      worker.candidates.empty() ? invalid_node_id : worker.candidates[0].node_id;

  worker.beam.add_candidates(preceding_nodes);
  worker.candidates.clear();
  worker.beam.collect_results(worker.candidates);
  Pruner& pruner = worker.pruner;
  pruner.select_neighbours(node_id, worker.candidates,
                           std::min(max_initial_links_, list_capacity_ - list_slack));
  selection.links = pruner.selected_nodes;
  for (const NodeId pruned_node : pruner.pruned_nodes) {
    if (selection.links.size() < std::min(min_links_, list_capacity_))
      selection.links.push_back(pruned_node);
  }
}

void Linker::replace_links(NodeId node_id, std::span<const NodeId> links) {
  Links old_links;
  graph_.read_links(node_id, old_links);
  graph_.write_links(node_id, links);
  for (const NodeId link : links) {
    if (!contains_node(old_links, link)) graph_.increment_in_degree(link);
  }
  for (const NodeId link : old_links) {
    if (!contains_node(links, link)) graph_.decrement_in_degree(link);
  }
}

void Linker::link_nodes(std::span<const NodeId> node_ids, const EntryPoints& entry_points,
                        const LinkableRows& rows) {
  BITSIEVE_CHECK(node_ids.size() <= max_batch_nodes);
  begin_batch();
  selections_.resize(std::max(selections_.size(), node_ids.size()));
  pool_.for_each(node_ids.size(), [&](std::size_t i, std::size_t thread_index) {
    select_links(node_ids[i], node_ids.first(i), entry_points, rows, get_worker(thread_index),
                 selections_[i]);
  });
  pool_.for_each(node_ids.size(), [&](std::size_t i, std::size_t) {
    replace_links(node_ids[i], selections_[i].links);
  });
  reset_pending_edges(node_ids.size());
  for (std::size_t i = 0; i < node_ids.size(); ++i) {
    const LinkSelection& selection = selections_[i];
    for (const NodeId link : selection.links)
      enqueue_edge({link, node_ids[i], link == selection.links[0]});
    if (selection.nearest_deleted_node != invalid_node_id)
      enqueue_edge({selection.nearest_deleted_node, node_ids[i], true});
    // A node whose neighbours are all in its own batch could be unreachable from the existing
    // graph.
    const auto is_in_batch = [&](NodeId link) { return contains_node(node_ids, link); };
    if (selection.nearest_linked_node != invalid_node_id &&
        std::all_of(selection.links.begin(), selection.links.end(), is_in_batch)) {
      enqueue_edge({selection.nearest_linked_node, node_ids[i], true});
    }
  }
  apply_pending_edges(rows);
}

void Linker::add_reverse_links(std::span<const NodeId> node_ids, const NodeFilter& live_filter) {
  begin_batch();
  reset_pending_edges(node_ids.size());
  for (const NodeId node_id : node_ids) {
    Links links;
    graph_.read_links(node_id, links);
    for (const NodeId link : std::span(links.begin(), std::min(links.size, min_links_))) {
      enqueue_edge({link, node_id, false});
    }
  }
  apply_pending_edges(live_filter);
}

// With no more buckets than nodes, a single node wakes no thread, and `link_nodes` never starts
// a thread, which could fail, after it has modified the graph.
void Linker::reset_pending_edges(std::size_t node_count) {
  bucket_count_ = std::min(node_count, edge_buckets_.size());
  for (auto& bucket : edge_buckets_) bucket.clear();
}

void Linker::enqueue_edge(const Edge& edge) {
  edge_buckets_[mix_hash(to_index(edge.from)) % bucket_count_].push_back(edge);
}

void Linker::apply_pending_edges(const NodeFilter& live_filter) {
  pool_.for_each(bucket_count_, [&](std::size_t bucket_index, std::size_t thread_index) {
    const std::span edges(edge_buckets_[bucket_index]);
    for (const Edge& edge : edges) graph_.prefetch_links(edge.from);
    std::sort(edges.begin(), edges.end(), [](const Edge& a, const Edge& b) {
      return std::tie(a.from, a.to) < std::tie(b.from, b.to);
    });
    for (std::size_t first = 0, last = 0; first < edges.size(); first = last) {
      while (last < edges.size() && edges[last].from == edges[first].from) ++last;
      extend_list(edges.subspan(first, last - first), live_filter, get_worker(thread_index));
    }
  });
}

void Linker::extend_list(std::span<const Edge> edges, const NodeFilter& live_filter,
                         Worker& worker) {
  const NodeId node_id = edges[0].from;
  BITSIEVE_CHECK(graph_.is_linked(node_id));
  Links old_links;
  graph_.read_links(node_id, old_links);
  worker.node_ids.assign(old_links.begin(), old_links.end());
  worker.required_nodes.clear();
  for (const Edge& edge : edges) {
    if (edge.is_pinned && worker.required_nodes.size() < max_pinned_edges &&
        !contains_node(worker.required_nodes, edge.to)) {
      worker.required_nodes.push_back(edge.to);
    }
    if (contains_node(worker.node_ids, edge.to)) continue;
    worker.node_ids.push_back(edge.to);
    graph_.increment_in_degree(edge.to);
  }
  if (worker.node_ids.size() == old_links.size) return;
  if (worker.node_ids.size() > list_capacity_) prune_list(node_id, live_filter, worker);
  graph_.write_links(node_id, worker.node_ids);
}

void Linker::prune_list(NodeId node_id, const NodeFilter& live_filter, Worker& worker) {
  std::erase_if(worker.node_ids, [&](NodeId link) {
    if (live_filter.accepts(link)) return false;
    graph_.decrement_in_degree(link);
    return true;
  });
  if (worker.node_ids.size() <= list_capacity_) return;
  Pruner& pruner = worker.pruner;
  pruner.rank_candidates(node_id, worker.node_ids, worker.candidates);
  pruner.select_neighbours(node_id, worker.candidates, list_capacity_ - list_slack,
                           worker.required_nodes);
  worker.node_ids = pruner.selected_nodes;

  // Pruned neighbours at or below the minimum in-degree are kept while capacity remains, lowest
  // in-degree first.
  auto& low_in_degree_nodes = worker.candidates;
  low_in_degree_nodes.clear();
  for (const NodeId link : pruner.pruned_nodes) {
    if (!graph_.decrement_in_degree(link, get_min_in_degree())) {
      low_in_degree_nodes.push_back({static_cast<float>(graph_.get_in_degree(link)), link});
    }
  }
  std::sort(low_in_degree_nodes.begin(), low_in_degree_nodes.end());
  for (const Candidate& candidate : low_in_degree_nodes) {
    if (worker.node_ids.size() < list_capacity_) {
      worker.node_ids.push_back(candidate.node_id);
    } else {
      graph_.decrement_in_degree(candidate.node_id);
    }
  }
}

bool Linker::limit_lists(std::size_t max_count, const NodeFilter& live_filter) {
  max_list_capacity_ = max_count;
  begin_batch();
  std::atomic<bool> has_changed{false};
  const ProgressPhase phase("pruning links", graph_.size());
  for (std::size_t first = 0; first < graph_.size(); first += Graph::nodes_per_chunk) {
    phase.report(first);
    for_each_node(first, std::min(graph_.size(), first + Graph::nodes_per_chunk),
                  [&](NodeId node_id, Worker& worker) {
                    Links links;
                    graph_.read_links(node_id, links);
                    if (links.size <= max_count) return;
                    worker.node_ids.assign(links.begin(), links.end());
                    worker.required_nodes.clear();
                    prune_list(node_id, live_filter, worker);
                    graph_.write_links(node_id, worker.node_ids);
                    has_changed.store(true, std::memory_order_relaxed);
                  });
  }
  return has_changed;
}

void Linker::replace_deleted_links(std::size_t first, std::size_t last,
                                   const NodeSet& deleted_nodes, const NodeFilter& live_filter) {
  begin_batch();
  for_each_node(first, last, [&](NodeId node_id, Worker& worker) {
    if (!deleted_nodes.contains(node_id))
      replace_deleted_neighbours(node_id, deleted_nodes, live_filter, worker);
  });
}

void Linker::replace_deleted_neighbours(NodeId node_id, const NodeSet& deleted_nodes,
                                        const NodeFilter& live_filter, Worker& worker) {
  Links old_links;
  graph_.read_links(node_id, old_links);
  auto& required_nodes = worker.required_nodes;
  auto& candidate_nodes = worker.node_ids;
  required_nodes.clear();
  candidate_nodes.clear();
  for (const NodeId link : old_links) {
    if (!deleted_nodes.contains(link)) {
      required_nodes.push_back(link);
      continue;
    }
    Links second_hop_links;
    graph_.read_links(link, second_hop_links);
    for (const NodeId second_hop_node : second_hop_links) {
      if (second_hop_node != node_id && live_filter.accepts(second_hop_node) &&
          !contains_node(old_links, second_hop_node))
        candidate_nodes.push_back(second_hop_node);
    }
  }
  if (required_nodes.size() == old_links.size) return;
  required_nodes.resize(std::min(required_nodes.size(), list_capacity_));
  std::sort(candidate_nodes.begin(), candidate_nodes.end());
  candidate_nodes.erase(std::unique(candidate_nodes.begin(), candidate_nodes.end()),
                        candidate_nodes.end());
  candidate_nodes.insert(candidate_nodes.end(), required_nodes.begin(), required_nodes.end());

  Pruner& pruner = worker.pruner;
  pruner.rank_candidates(node_id, candidate_nodes, worker.candidates);
  std::size_t rank = 0;
  std::erase_if(worker.candidates, [&](const Candidate& candidate) {
    return ++rank > max_replacement_candidates && !contains_node(required_nodes, candidate.node_id);
  });
  pruner.select_neighbours(node_id, worker.candidates, std::min(old_links.size, list_capacity_),
                           required_nodes);
  for (const NodeId pruned_node : pruner.pruned_nodes) {
    if (pruner.selected_nodes.size() < min_links_) pruner.selected_nodes.push_back(pruned_node);
  }
  replace_links(node_id, pruner.selected_nodes);
}

}  // namespace bitsieve
