#include "engine/graph/partitioner.hpp"

#include <doctest/doctest.h>

#include <algorithm>

#include "tests/support/inspected_database.hpp"

namespace bitsieve::test {
namespace {

constexpr std::size_t max_partition_size = 168;

/// Checks that each level of `tree` divides the level below into nonempty ranges.
void check_tree(const PartitionTree& tree, std::size_t node_count, const CodeLayout& layout) {
  REQUIRE(tree.levels.empty() == (node_count == 0));
  std::size_t item_count = node_count;
  for (const PartitionTree::Level& level : tree.levels) {
    std::size_t first = 0;
    for (const std::size_t end : level.ends) {
      REQUIRE(end > first);
      REQUIRE(end - first <= max_partition_size);
      first = end;
    }
    CHECK(first == item_count);
    CHECK(level.codes.size() == round_up(level.size(), codes_per_run) * layout.bytes);
    item_count = level.size();
  }
  CHECK(item_count <= 256);
}

/// Computes an order of the graph of `snapshot`, and checks that it permutes the linked nodes.
NodeOrder compute_checked_order(const Snapshot& snapshot, std::size_t thread_count) {
  const Graph& graph = *snapshot.vector_index.graph;
  ThreadPool pool(thread_count);
  NodeOrder order = compute_node_order(graph, *snapshot.vector_index.codebook, nullptr, pool);
  REQUIRE(order.new_node_ids.size() == graph.size());
  std::size_t linked_count = 0;
  for (std::size_t index = 0; index < graph.size(); ++index) {
    const NodeId new_node_id = order.new_node_ids[index];
    REQUIRE((new_node_id != invalid_node_id) == graph.is_linked(to_node_id(index)));
    if (new_node_id == invalid_node_id) continue;
    REQUIRE(to_index(order.old_node_ids.at(to_index(new_node_id))) == index);
    ++linked_count;
  }
  CHECK(order.old_node_ids.size() == linked_count);
  check_tree(order.partitions, linked_count, graph.get_code_layout());
  return order;
}

TEST_CASE("compute_node_order permutes the nodes of empty, tiny and duplicate-heavy graphs") {
  for (const Metric metric : {Metric::cosine, Metric::dot, Metric::l2}) {
    for (const auto& shape :
         {std::pair{0U, 1U}, {1, 1}, {2, 2}, {27, 27}, {169, 169}, {700, 1}, {900, 3}}) {
      INFO(to_string(metric), ": ", shape.first, " rows, ", shape.second, " distinct");
      const Vectors distinct = make_embedding_vectors(shape.second, 16, 1);
      Vectors base{16};
      for (std::size_t row = 0; row < shape.first; ++row)
        base.append(distinct[row % distinct.size()]);
      const TemporaryDirectory directory;
      InspectedDatabase db(directory / "db", {.dim = 16, .metric = metric});
      add_rows(db, base);
      CHECK(compute_checked_order(*db.get_snapshot(), 1).old_node_ids.size() == base.size());
      db.compact();
      CHECK(db.count_ordered_nodes() == base.size());
      compute_checked_order(*db.get_snapshot(), 2);
      CHECK(compute_mean_recall(db, base, distinct, {.ef = 100}) >= 0.98);
      CHECK(db.verify().unreachable_rows == 0);

      db.remove(make_id_range(0, base.size()));
      db.compact();
      CHECK(db.count_nodes() == 0);
      CHECK(db.search(distinct[0], {.ef = 10}).empty());
    }
  }
}

TEST_CASE("compute_node_order groups the rows of a cluster, and omits reclaimed nodes") {
  constexpr std::size_t cluster_count = 5;
  const Vectors centres = make_gaussian_vectors(cluster_count, 32, 1);
  Vectors base = make_gaussian_vectors(1000, 32, 2);
  for (std::size_t i = 0; i < base.values.size(); ++i)
    base.values[i] += 3 * centres.values[i % centres.values.size()];
  for (const Metric metric : {Metric::cosine, Metric::dot, Metric::l2}) {
    INFO(to_string(metric));
    const TemporaryDirectory directory;
    InspectedDatabase db(directory / "db", {.dim = 32, .metric = metric});
    add_rows(db, base);
    db.remove(make_id_range(900, 100));
    // Cancels the compaction between the reclamation and the reordering.
    capture_error_text([&] {
      const Monitor monitor(
          [](const Progress& progress) { return progress.phase != "partitioning"; },
          std::chrono::milliseconds(0));
      db.compact();
    });
    const auto snapshot = db.get_snapshot();
    const NodeOrder order = compute_checked_order(*snapshot, 1);
    REQUIRE(order.new_node_ids.size() >= 1000);
    REQUIRE(order.old_node_ids.size() == 900);
    std::size_t majority_count = 0;
    for (std::size_t index = 0; const std::size_t end : order.partitions.levels[0].ends) {
      std::array<std::size_t, cluster_count> counts{};
      for (; index < end; ++index) {
        const RowId row_id = snapshot->vector_index.graph->get_row_id(order.old_node_ids[index]);
        const Id id = snapshot->rows->read_id(snapshot->rows->locate(row_id));
        ++counts[std::get<std::int64_t>(id) % cluster_count];
      }
      majority_count += std::ranges::max(counts);
    }
    CHECK(majority_count >= 855);
  }
}

TEST_CASE("a partition tree of two levels is saved, and leads searches to their neighbours") {
  const Vectors base = make_gaussian_vectors(36'000, 8, 1);
  const TemporaryDirectory directory;
  InspectedDatabase db(directory / "db", {.dim = 8, .metric = Metric::l2});
  db.upsert({make_id_range(0, base.size()), base.values});
  db.compact();
  CHECK(compute_checked_order(*db.get_snapshot(), 2).partitions.levels.size() == 2);

  const InspectedDatabase reader(directory / "db", {.readonly = true});
  const auto graph = reader.get_snapshot()->vector_index.graph;
  CHECK(graph->partitions.levels.size() == 2);
  check_tree(graph->partitions, base.size(), graph->get_code_layout());
  const Vectors queries = make_gaussian_vectors(15, 8, 2);
  CHECK(compute_mean_recall(reader, base, queries, {.ef = 40}) >= 0.97);
  CHECK(reader.search(queries[0], {.ef = 40}).stats().codes.rows < base.size() / 8);
}

}  // namespace
}  // namespace bitsieve::test
