#include "resume_state.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <format>
#include <ranges>
#include <sstream>

namespace bitsieve::cli {
namespace {

namespace fs = std::filesystem;

/// A key is this prefix and a sequence number. A value has one line for each point.
constexpr std::string_view token_key_prefix = "bitsieve-import/";
/// An encoded point is six 64-bit numbers, each with up to 16 hexadecimal digits and a separator.
constexpr std::size_t max_point_bytes = 6 * 17;
constexpr std::size_t max_points_per_token = max_resume_value_bytes / max_point_bytes;

std::string format_token_key(std::size_t sequence_number) {
  return std::format("{}{:08}", token_key_prefix, sequence_number);
}

std::uint64_t hash_text(std::string_view text, std::uint64_t seed) {
  return XXH3_64bits_withSeed(text.data(), text.size(), seed);
}

std::uint64_t hash_path(const Source& source) {
  std::error_code ignored_error;
  if (!source.size() || !fs::exists(source.get_name(), ignored_error)) return 0;
  return hash_text(fs::weakly_canonical(source.get_name()).string(), 0);
}

bool contains_any_row(const Database& database, const ResumePoint& point) {
  return std::ranges::any_of(
      std::views::iota(point.first_id, std::max(point.first_id, point.end_id)),
      [&](std::uint64_t id) { return database.contains(static_cast<std::int64_t>(id)); });
}

}  // namespace

std::uint64_t hash_batch(const Rows& rows, std::uint64_t seed) {
  std::uint64_t hash =
      XXH3_64bits_withSeed(rows.vectors.data(), rows.vectors.size() * sizeof(float), seed);
  for (const auto* column : {&rows.documents, &rows.metadata}) {
    for (const auto& text : *column) hash = text ? hash_text(*text, hash) : hash + 1;
  }
  return hash;
}

ResumeState::ResumeState(const Database& database) {
  for (const auto& [key, value] : database.list_resume_tokens()) {
    if (!key.starts_with(token_key_prefix)) continue;
    std::istringstream stream(value);
    for (ResumePoint point; stream >> std::hex >> point.first_batch_hash >> point.path_hash >>
                            point.row_count >> point.content_hash >> point.first_id >>
                            point.end_id;)
      entries_[key].push_back({point});
  }
}

ResumePoint ResumeState::select_point(const Database& database, const Source& source,
                                      std::uint64_t first_batch_hash, bool resume) {
  const ResumePoint empty_point{first_batch_hash, hash_path(source)};
  int best_score = 0;
  for (const auto& [key, entries] : entries_) {
    for (const auto& [index, entry] : std::views::enumerate(entries)) {
      const bool has_same_content = entry.point.first_batch_hash == first_batch_hash;
      const bool has_same_path =
          empty_point.path_hash != 0 && entry.point.path_hash == empty_point.path_hash;
      const int score = (has_same_content ? 2 : 0) + (has_same_path ? 1 : 0);
      if (entry.is_selected || score <= best_score) continue;
      best_score = score;
      selected_key_ = key;
      selected_index_ = index;
    }
  }
  if (best_score == 0) {
    std::size_t sequence_number = 0;
    do {
      selected_key_ = format_token_key(sequence_number++);
    } while (entries_[selected_key_].size() >= max_points_per_token);
    selected_index_ = entries_[selected_key_].size();
    entries_[selected_key_].push_back({empty_point});
  }
  Entry& entry = entries_[selected_key_][selected_index_];
  entry.is_selected = true;
  return resume && contains_any_row(database, entry.point) ? entry.point : empty_point;
}

ResumeToken ResumeState::update_point(const ResumePoint& point) {
  entries_.at(selected_key_).at(selected_index_).point = point;
  return encode_token(selected_key_);
}

void ResumeState::remove_selected_points(Database& database) {
  for (auto& [key, entries] : entries_) {
    if (std::erase_if(entries, [](const Entry& entry) { return entry.is_selected; }) == 0) continue;
    if (entries.empty()) {
      database.remove_resume_token(key);
    } else {
      database.upsert({}, {.resume_token = encode_token(key)});
    }
  }
}

ResumeToken ResumeState::encode_token(const std::string& key) const {
  ResumeToken token{key};
  for (const auto& [point, is_selected] : entries_.at(key)) {
    token.value +=
        std::format("{:x} {:x} {:x} {:x} {:x} {:x}\n", point.first_batch_hash, point.path_hash,
                    point.row_count, point.content_hash, point.first_id, point.end_id);
  }
  return token;
}

void check_no_legacy_journal(const fs::path& database_path) {
  std::error_code ignored_error;  // Opening the database reports an unreadable directory.
  for (const auto& entry : fs::directory_iterator(database_path, ignored_error)) {
    if (!entry.path().filename().string().starts_with(".import-")) continue;
    throw Error(ErrorCode::invalid_argument,
                std::format("{} is the journal of an import that an earlier release did not "
                            "finish, and this release cannot resume it. Finish the import with "
                            "that release, or delete the file; rows without ids that it committed "
                            "are then added again if they are in the input",
                            entry.path().string()));
  }
}

}  // namespace bitsieve::cli
