#include "engine/snapshot/replay.hpp"

namespace bitsieve {
namespace {

void apply_rows(const RowsRecord& record, const Path& log_path, RowTable& rows,
                Snapshot& snapshot) {
  VectorIndex& index = snapshot.vector_index;
  const Graph& graph = *index.graph;
  const std::size_t code_bytes = graph.get_code_layout().bytes;
  if (record.codes.size() != record.keys.size() * code_bytes)
    throw_corruption(log_path, "a record has {} bytes of codes for {} rows", record.codes.size(),
                     record.keys.size());
  const Block block =
      Block::from_bytes(record.block, record.keys.size(), rows.get_layout(), log_path);
  const std::size_t block_number = rows.add_log_block(block, record.keys);
  for (std::size_t i = 0; i < block.row_count; ++i) {
    // A graph that was saved after this write already contains the node.
    if (const NodeId node_id = graph.find_linked_node(block.row_ids[i]);
        node_id != invalid_node_id) {
      index.live_nodes.insert(node_id);
    } else {
      index.unlinked_rows.push(
          {&record.codes[i * code_bytes], block.row_ids[i], make_location(block_number, i)});
    }
  }
}

}  // namespace

std::vector<LogRecord> map_transaction(WriteBuffer& buffer, std::span<const wal::Extent> extents) {
  std::vector<LogRecord> records;
  for (const wal::Extent extent : extents) {
    records.push_back(decode_record({buffer.map(extent), buffer.get_log().get_path()}));
  }
  return records;
}

void apply_transaction(std::span<const LogRecord> records, RowTable& rows, Snapshot& snapshot) {
  const auto* commit = std::get_if<CommitRecord>(&records.back());
  if (commit == nullptr) return;
  const Path& log_path = rows.get_buffers().back()->get_log().get_path();
  const std::uint64_t row_id_limit =
      std::max(commit->counters.row_id_limit, rows.counters.row_id_limit);
  if (row_id_limit > rows.counters.row_id_limit + records.size() * max_block_rows)
    throw_corruption(log_path,
                     "a transaction raises row_id_limit from {} to {}, more than its rows can use",
                     rows.counters.row_id_limit, row_id_limit);
  rows.counters = commit->counters;
  rows.counters.row_id_limit = row_id_limit;

  for (const LogRecord& record : records) {
    if (const auto* centroids = std::get_if<CentroidsRecord>(&record)) {
      snapshot.vector_index.codebook->load({centroids->serialized, log_path});
    } else if (const auto* removal = std::get_if<RemovalRecord>(&record)) {
      for (const RowId row_id : removal->row_ids) {
        rows.remove(row_id);
        snapshot.vector_index.live_nodes.erase(snapshot.vector_index.graph->find_node(row_id));
      }
    } else if (const auto* rows_record = std::get_if<RowsRecord>(&record)) {
      apply_rows(*rows_record, log_path, rows, snapshot);
    } else if (const auto* tokens_record = std::get_if<TokensRecord>(&record)) {
      ResumeTokens tokens = rows.get_resume_tokens();
      apply_token_changes(tokens_record->changes, tokens);
      rows.set_resume_tokens(std::move(tokens));
    }
  }
}

}  // namespace bitsieve
