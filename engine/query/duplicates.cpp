#include "engine/query/duplicates.hpp"

#include <algorithm>
#include <map>

#include "engine/query/query_progress.hpp"
#include "engine/query/rescorer.hpp"
#include "engine/query/selected_codes.hpp"

namespace bitsieve {
namespace {

/// A graph search that starts at the row itself needs only a small `ef`, and a pair can be found
/// from either row. Under the dot metric, a row's best matches are not near it.
constexpr std::size_t initial_ef = 24;
constexpr std::size_t initial_ef_for_dot = 128;
/// The estimated number of codes that a graph search scores per unit of `ef`.
constexpr std::size_t codes_per_ef = 25;
/// The error margins of the estimates from codes and from rescore vectors, in standard deviations.
constexpr float pair_error_margin = 2.75F;
constexpr float pair_rescore_deviations = 4;

/// A lock-free union-find structure over row ids. Any number of threads may merge sets.
class DisjointSets {
 public:
  explicit DisjointSets(std::size_t row_id_limit) : parents_(row_id_limit) {
    for (std::size_t index = 0; index < row_id_limit; ++index) parents_[index] = to_row_id(index);
  }

  RowId find_root(RowId row_id) {
    for (RowId parent = parents_[to_index(row_id)]; parent != row_id;
         parent = parents_[to_index(row_id)]) {
      const RowId grandparent = parents_[to_index(parent)];
      if (grandparent != parent) parents_[to_index(row_id)] = grandparent;
      row_id = grandparent;
    }
    return row_id;
  }

  void merge_sets(RowId a, RowId b) {
    while ((a = find_root(a)) != (b = find_root(b))) {
      RowId larger_root = std::max(a, b);
      if (parents_[to_index(larger_root)].compare_exchange_strong(larger_root, std::min(a, b)))
        return;
    }
  }

 private:
  std::vector<std::atomic<RowId>> parents_;
};

/// The per-thread state of the search for the rows within `threshold` of a row.
class PairFinder {
 public:
  PairFinder(const Snapshot& snapshot, const Selection& selection, const CodeList& selected_rows,
             double threshold, DisjointSets& groups)
      : snapshot_(snapshot),
        selection_(selection),
        selected_rows_(selected_rows),
        threshold_(threshold),
        groups_(groups) {}

  void merge_duplicates(RowId row_id) {
    const RowTable& rows = *snapshot_.rows;
    const auto vector = rows.read_vector(rows.locate(row_id), vector_);
    estimator_.set_query(*snapshot_.vector_index.codebook, vector);
    if (rows.get_settings().is_partially_indexed())
      estimator_.set_max_distortion(snapshot_.vector_index.calibration->get_duplicate_distortion());
    SearchStats unused_stats;
    rescorer_.start(rows, estimator_,
                    {vector, selected_rows_.size(), threshold_, pair_rescore_deviations},
                    unused_stats);
    // If more than half of the beam is within the threshold, the search may have missed other such
    // rows, so it is repeated with a larger `ef`.
    std::size_t ef = estimator_.get_metric() == Metric::dot ? initial_ef_for_dot : initial_ef;
    while (collect_candidates(row_id, ef) && candidates_.size() > ef / 2) {
      QueryProgress::poll();
      ef *= 3;
    }
    sort_cancellably(candidates_);
    CodeErrorModel error_model(pair_error_margin);
    rescorer_.add(candidates_, error_model);
    rescorer_.finish(matches_);
    for (const Match& match : matches_) groups_.merge_sets(row_id, rows.get_row_id(match.location));
  }

 private:
  /// Fills `candidates_`. Returns true if it used a graph search, and false if it scanned every
  /// row.
  bool collect_candidates(RowId row_id, std::size_t ef) {
    const VectorIndex& index = snapshot_.vector_index;
    const double scan_cost = compute_query_cost(selected_rows_.size(), 0, 0);
    bool has_used_graph =
        compute_query_cost(0, codes_per_ef * ef, 0) / selection_.get_selectivity() < scan_cost;
    if (has_used_graph) {
      estimator_.set_error_margin(0);
      const SelectedCodes selected_codes(index, selection_);
      beam_.start(*index.graph, estimator_, selected_codes,
                  {ef, ef / 2, static_cast<std::uint32_t>(row_id)});
      const NodeId node_id = index.find_live_node(row_id);
      if (node_id != invalid_node_id) beam_.add_candidates({&node_id, 1});
      if (node_id == invalid_node_id || estimator_.get_metric() == Metric::dot)
        index.entry_points->seed_beam(*index.graph, estimator_, beam_);
      has_used_graph = beam_.search_graph(selected_rows_.size());
      nodes_.clear();
      beam_.collect_results(nodes_);
      neighbours_.clear();
      selected_codes.append_nodes(nodes_, neighbours_);
      selected_codes.append_unlinked_rows(neighbours_);
    }
    const auto& [codes, row_ids] = has_used_graph ? neighbours_ : selected_rows_;
    distances_.resize(row_ids.size());
    estimator_.set_error_margin(pair_error_margin);
    estimator_.estimate_distances(codes.data(), codes.size(), codes.size(), distances_.data());
    // Rows already in the group are skipped; otherwise a large group would take quadratic time.
    const RowId root = groups_.find_root(row_id);
    candidates_.clear();
    for (std::size_t i = 0; i < row_ids.size(); ++i) {
      if (distances_[i] <= rescorer_.get_distance_limit() &&
          groups_.find_root(row_ids[i]) != root) {
        candidates_.push_back({distances_[i], 0, row_ids[i]});
      }
    }
    return has_used_graph;
  }

  const Snapshot& snapshot_;
  const Selection& selection_;
  const CodeList& selected_rows_;
  double threshold_;
  DisjointSets& groups_;

  Estimator estimator_;
  Beam beam_;
  Rescorer rescorer_;
  std::vector<float> vector_;
  CodeList neighbours_;
  std::vector<float> distances_;
  std::vector<Candidate> nodes_;
  std::vector<RowCandidate> candidates_;
  std::vector<Match> matches_;
};

}  // namespace

std::vector<std::vector<Id>> find_duplicates(const Snapshot& snapshot, const Selection& selection,
                                             double threshold, std::size_t thread_count) {
  const RowTable& rows = *snapshot.rows;
  const SelectedCodes selected_codes(snapshot.vector_index, selection);
  CodeList selected_rows;
  selected_codes.append_linked_rows(1, max_row_ids, selected_rows);
  selected_codes.append_unlinked_rows(selected_rows);
  const std::span<const RowId> selected_row_ids = selected_rows.row_ids;
  DisjointSets groups(rows.counters.row_id_limit);
  ThreadPool pool(thread_count);
  std::vector<PairFinder> finders(thread_count,
                                  {snapshot, selection, selected_rows, threshold, groups});
  QueryProgress progress("comparing", selected_row_ids.size());
  progress.run_tasks(pool, selected_row_ids.size(), 1, [&](std::size_t i, std::size_t thread) {
    finders[thread].merge_duplicates(selected_row_ids[i]);
  });

  const auto read_id = [&](RowId row_id) { return rows.read_id(rows.locate(row_id)); };
  std::map<RowId, std::vector<Id>> ids_by_root;
  PollCounter counter;
  for (const RowId row_id : selected_row_ids) {
    counter.tick();
    if (const RowId root = groups.find_root(row_id); root != row_id)
      ids_by_root[root].push_back(read_id(row_id));
  }
  std::vector<std::vector<Id>> duplicate_groups;
  for (auto& [root, ids] : ids_by_root) {
    counter.tick();
    ids.push_back(read_id(root));
    sort_cancellably(ids);
    duplicate_groups.push_back(std::move(ids));
  }
  sort_cancellably(duplicate_groups);
  return duplicate_groups;
}

}  // namespace bitsieve
