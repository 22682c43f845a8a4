#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "bitsieve/database.hpp"
#include "input/input.hpp"

namespace bitsieve::cli {

/// Describes the prefix (the leading rows) of one input that an import has committed. Only inputs
/// without ids need one, because importing their rows again would duplicate them.
struct ResumePoint {
  /// `first_batch_hash` and `path_hash` identify the input. `path_hash` is 0 for a pipe.
  std::uint64_t first_batch_hash = 0;
  std::uint64_t path_hash = 0;
  /// The length of the prefix, and `hash_batch` chained over its batches.
  std::uint64_t row_count = 0;
  std::uint64_t content_hash = 0;
  /// The ids of the prefix are in [first_id, end_id).
  std::uint64_t first_id = 0;
  std::uint64_t end_id = 0;
};

/// Hashes the vectors, documents and metadata of `rows`. `seed` is the hash of the preceding
/// batches, or 0.
std::uint64_t hash_batch(const Rows& rows, std::uint64_t seed);

/// The resume points of unfinished imports, which are stored in the database's resume tokens.
/// A token holds several points, because a command may have more than `max_resume_tokens` inputs.
class ResumeState {
 public:
  ResumeState() = default;
  explicit ResumeState(const Database& database);

  /// Selects and returns the resume point for the input `source`: an unselected one with the
  /// same `first_batch_hash`, or else with the same path, or else a new one. Its `row_count` is 0
  /// if `resume` is false or if all its rows were deleted from `database`.
  ResumePoint select_point(const Database& database, const Source& source,
                           std::uint64_t first_batch_hash, bool resume);

  /// Replaces the selected point. Returns the token to commit with the batch that `point` ends at.
  ResumeToken update_point(const ResumePoint& point);

  /// Removes every point that was selected. Importing those inputs again then adds their rows.
  void remove_selected_points(Database& database);

 private:
  struct Entry {
    ResumePoint point;
    /// Whether `select_point` has assigned the point to an input of this run.
    bool is_selected = false;
  };

  ResumeToken encode_token(const std::string& key) const;

  /// The points of each resume token, by its key.
  std::map<std::string, std::vector<Entry>> entries_;
  /// The location in `entries_` of the current input's point.
  std::string selected_key_;
  std::size_t selected_index_ = 0;
};

/// Throws if `database_path` has the journal of an import that a format 1 release did not finish.
/// Ignoring the journal would duplicate that import's rows.
void check_no_legacy_journal(const std::filesystem::path& database_path);

}  // namespace bitsieve::cli
