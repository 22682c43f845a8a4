#include "engine/write/write_plan.hpp"

#include <algorithm>

#include "engine/base/process.hpp"
#include "engine/quantize/scale.hpp"
#include "engine/query/read_ahead.hpp"
#include "engine/schema/validation.hpp"

namespace bitsieve {

WritePlan::WritePlan(const RowTable& table, std::span<WriteRequest* const> requests)
    : counters(table.counters), table_(table) {
  // Filters are applied first, because they cannot match the new rows of this plan. The requests
  // are concurrent, so any order is a valid serialization.
  for (WriteRequest* request : requests) {
    if (request->where == nullptr) continue;
    removed_by_filter_.grow(counters.row_id_limit);
    const Selection selection(table, *request->where);
    ReadAhead(selection, RowPart::rescore_vector).for_each([&](Location location) {
      request->removed_count +=
          remove_stored_row(location, table.read_row(location).get_key()) ? 1 : 0;
      removed_by_filter_.insert(table.get_row_id(location));
    });
  }
  for (WriteRequest* request : requests) {
    if (request->source_counters != nullptr) {
      counters.id_kind = request->source_counters->id_kind;
      counters.next_id = std::max(counters.next_id, request->source_counters->next_id);
    }
    try {
      allocate_ids(request->allocated_ids);
      const IdKind kind =
          check_id_kind(request->batch ? request->batch->ids : request->removals, counters.id_kind);
      check_lengths(*request);
      add_token_changes(request->token_changes);
      if (request->batch != nullptr) counters.id_kind = kind;
    } catch (const Error&) {
      request->error = std::current_exception();
      continue;
    }
    add_request(*request);
  }
  std::erase_if(new_rows, [](const NewRow& row) { return row.request == nullptr; });
  counters.change_count += (adds_graph_nodes() ? new_rows.size() : 0) + removed_row_ids.size();
  row_index_by_id_ = {};
}

void WritePlan::allocate_ids(std::span<Id> ids) const {
  constexpr std::uint64_t id_limit = std::uint64_t{1} << 63;
  if (counters.id_kind == IdKind::string) {
    std::ranges::generate(ids, generate_uuid);
    return;
  }
  if (ids.size() > id_limit - counters.next_id) {
    throw_invalid_argument("cannot allocate {} ids: they would exceed the maximum integer id",
                           ids.size());
  }
  for (std::uint64_t next_id = counters.next_id; Id& id : ids) {
    id = static_cast<std::int64_t>(next_id++);
  }
}

void WritePlan::check_lengths(const WriteRequest& request) {
  if (request.batch == nullptr || request.batch->ids.empty()) return;
  const Codebook& codebook = *table_.get_context().codebook;
  if (codebook.size() > 0) scale = codebook.get_scale();
  if (!scale) scale = request.scale;
  const auto vectors = request.batch->vectors;
  const double batch_scale = scale ? *scale : choose_scale(codebook.get_encoding(), vectors);
  if (!request.is_copy_of_stored_rows)
    check_vector_lengths(codebook.get_encoding(), batch_scale, vectors);
  scale = batch_scale;
}

bool WritePlan::is_unchanged(const Id& id, RowVersion version) const {
  const Location location = table_.find(id);
  return location != invalid_location && table_.get_version(location) == version &&
         !row_index_by_id_.contains(&id) &&
         !removed_by_filter_.contains(table_.get_row_id(location));
}

void WritePlan::add_token_changes(const TokenChanges& changes) {
  if (changes.empty()) return;
  ResumeTokens tokens = table_.get_resume_tokens();
  apply_token_changes(token_changes, tokens);
  apply_token_changes(changes, tokens);
  if (tokens.size() > max_resume_tokens) {
    throw_invalid_parameter({"resume_token"},
                            "cannot add a resume_token: the database has {}, which is the limit",
                            max_resume_tokens);
  }
  token_changes = compute_token_changes(table_.get_resume_tokens(), tokens);
}

void WritePlan::add_request(WriteRequest& request) {
  for (const Id& id : request.removals) request.removed_count += replace_row(id, no_row) ? 1 : 0;
  if (request.batch == nullptr) return;
  const auto& ids = request.batch->ids;
  for (std::size_t index = 0; index < ids.size(); ++index) {
    if (!request.reencoded.empty() && !is_unchanged(ids[index], request.versions[index])) continue;
    replace_row(ids[index], new_rows.size());
    new_rows.push_back({&request, index});
    if (const auto* integer_id = std::get_if<std::int64_t>(&ids[index]);
        integer_id && *integer_id >= 0) {
      counters.next_id = std::max(counters.next_id, static_cast<std::uint64_t>(*integer_id) + 1);
    }
  }
}

bool WritePlan::replace_row(const Id& id, std::size_t new_row_index) {
  if (row_index_by_id_.size() % max_block_rows == max_block_rows - 1)
    phase_.report(row_index_by_id_.size());
  if (const auto [entry, is_inserted] = row_index_by_id_.try_emplace(&id, new_row_index);
      !is_inserted) {
    const std::size_t previous_index = std::exchange(entry->second, new_row_index);
    if (previous_index != no_row) new_rows[previous_index].request = nullptr;
    return previous_index != no_row;
  }
  const Location location = table_.find(id);
  return location != invalid_location && remove_stored_row(location, compute_row_key(id));
}

bool WritePlan::remove_stored_row(Location location, RowKey key) {
  const RowId row_id = table_.get_row_id(location);
  if (removed_by_filter_.contains(row_id)) return false;
  if (removed_keys.size() % max_block_rows == max_block_rows - 1)
    phase_.report(removed_keys.size());
  removed_keys.push_back(key);
  removed_row_ids.push_back(row_id);
  return true;
}

}  // namespace bitsieve
