#include "engine/query/query_executor.hpp"
#include "engine/query/query_progress.hpp"
#include "engine/store/lazy_texts.hpp"

namespace bitsieve {
namespace {

[[noreturn]] void throw_rank_out_of_range(std::size_t rank, std::size_t hit_count) {
  throw_invalid_argument("there is no hit at rank {}: the hit count is {}", rank, hit_count);
}

}  // namespace

Hits HitsBuilder::build(const RowTable& rows, std::span<const Match> matches,
                        const SearchStats& stats, const std::optional<std::string>& group_by) {
  Hits hits;
  hits.hits_.reserve(matches.size());
  hits.locations_.reserve(matches.size());
  std::vector<std::byte> buffer;
  PollCounter counter;
  for (const Match& match : matches) {
    counter.tick();
    hits.hits_.push_back(
        {rows.read_cached_row(match.location, buffer).read_id(rows.counters.id_kind), match.score});
    hits.locations_.push_back(static_cast<std::uint32_t>(match.location));
  }
  hits.texts_ = LazyTexts::create(rows, hits.locations_);
  hits.group_by_ = group_by;
  hits.stats_ = stats;
  return hits;
}

Hits HitsBuilder::strip_texts(Hits hits) {
  hits.texts_ = nullptr;
  return hits;
}

Hits HitsBuilder::attach_texts(Hits hits, const RowTable& rows) {
  hits.texts_ = LazyTexts::create(rows, hits.locations_);
  hits.stats_ = {.plan = Plan::cache};
  return hits;
}

std::optional<std::string_view> Hits::document(std::size_t rank) const {
  if (rank >= size()) throw_rank_out_of_range(rank, size());
  return texts_->get_text(rank, LazyTexts::Field::document);
}

std::optional<std::string_view> Hits::metadata(std::size_t rank) const {
  if (rank >= size()) throw_rank_out_of_range(rank, size());
  return texts_->get_text(rank, LazyTexts::Field::metadata);
}

std::optional<std::string> Hits::get_group_key(std::size_t rank) const {
  if (rank >= size()) throw_rank_out_of_range(rank, size());
  if (!group_by_) return std::nullopt;
  return compute_group_key(metadata(rank).value_or("{}"), *group_by_);
}

std::string_view to_string(Plan plan) {
  return std::array{"walk", "scan", "exact", "cache"}.at(static_cast<std::size_t>(plan));
}

}  // namespace bitsieve
