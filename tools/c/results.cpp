#include "tools/c/results.hpp"

using namespace bitsieve;
using namespace bitsieve::c;

namespace {

template <typename Text>
bitsieve_text to_c_view(const std::optional<Text>& text) {
  if (!text) return {};
  return {text->empty() ? "" : text->data(), text->size()};
}

bitsieve_id to_c_view(const Id& id) {
  const auto* const text = std::get_if<std::string>(&id);
  if (text == nullptr) return {std::get<std::int64_t>(id), {}};
  return {0, {text->data(), text->size()}};
}

std::vector<Record> extract_records(Pending& pending) {
  std::vector<Record> records;
  for (std::size_t i = 0; i < pending.ids.size(); ++i) {
    records.push_back({.id = std::move(pending.ids[i]),
                       .document = std::move(pending.documents[i]),
                       .metadata = std::move(pending.metadata[i])});
  }
  return records;
}

template <typename Result>
std::size_t get_view_count(const Result* result) {
  return result != nullptr ? result->views.size() : 0;
}

template <typename Result>
auto get_view_data(const Result* result) {
  return result != nullptr ? result->views.data() : nullptr;
}

}  // namespace

bitsieve_rows::bitsieve_rows(std::vector<Record> source) : records(std::move(source)) {
  for (const Record& record : records) {
    views.push_back({to_c_view(record.id), record.vector.empty() ? nullptr : record.vector.data(),
                     record.vector.size(), to_c_view(record.document), to_c_view(record.metadata),
                     0});
  }
}

bitsieve_rows::bitsieve_rows(Pending pending) : bitsieve_rows(extract_records(pending)) {
  for (std::size_t i = 0; i < views.size(); ++i) views[i].version = pending.versions[i];
}

bitsieve_hits::bitsieve_hits(Hits source) : hits(std::move(source)) {
  views.reserve(hits.size());
  for (const Hit& hit : hits) views.push_back({to_c_view(hit.id), hit.score});
}

bitsieve_groups::bitsieve_groups(std::vector<std::vector<Id>> source)
    : groups(std::move(source)), ids(groups.size()) {
  for (std::size_t i = 0; i < groups.size(); ++i) {
    for (const Id& id : groups[i]) ids[i].push_back(to_c_view(id));
    views.push_back({ids[i].data(), ids[i].size()});
  }
}

size_t bitsieve_rows_size(const bitsieve_rows* rows) { return get_view_count(rows); }
const bitsieve_row* bitsieve_rows_data(const bitsieve_rows* rows) { return get_view_data(rows); }
void bitsieve_rows_free(bitsieve_rows* rows) { delete rows; }

size_t bitsieve_groups_size(const bitsieve_groups* groups) { return get_view_count(groups); }
const bitsieve_group* bitsieve_groups_data(const bitsieve_groups* groups) {
  return get_view_data(groups);
}
void bitsieve_groups_free(bitsieve_groups* groups) { delete groups; }

size_t bitsieve_hits_size(const bitsieve_hits* hits) { return get_view_count(hits); }
const bitsieve_hit* bitsieve_hits_data(const bitsieve_hits* hits) { return get_view_data(hits); }
void bitsieve_hits_free(bitsieve_hits* hits) { delete hits; }

bitsieve_status bitsieve_hits_document(const bitsieve_hits* hits, size_t rank,
                                       bitsieve_text* document) {
  return store_result(
      document, [&] { return to_c_view(require_non_null(hits, "hits")->hits.document(rank)); });
}

bitsieve_status bitsieve_hits_metadata(const bitsieve_hits* hits, size_t rank,
                                       bitsieve_text* metadata) {
  return store_result(
      metadata, [&] { return to_c_view(require_non_null(hits, "hits")->hits.metadata(rank)); });
}

bitsieve_status bitsieve_hits_get_group_key(bitsieve_hits* hits, size_t rank, bitsieve_text* key) {
  return store_result(key, [&] {
    auto group_key = require_non_null(hits, "hits")->hits.get_group_key(rank);
    const auto& cached_key = hits->group_keys.try_emplace(rank, std::move(group_key)).first->second;
    return to_c_view(std::optional<std::string_view>(cached_key));
  });
}

bitsieve_status bitsieve_hits_stats(const bitsieve_hits* hits, char** report) {
  return store_report(report, [&] { return require_non_null(hits, "hits")->hits.stats(); });
}
