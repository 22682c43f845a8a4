#pragma once

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "tests/support/data.hpp"

namespace bitsieve::test {

/// Maps the number of each live row to the number of its latest write.
using State = std::map<std::size_t, std::size_t>;

/// Generates rows that are fully determined by the row number and the write number.
struct RowSource {
  std::size_t dim;
  std::size_t row_count;
  bool has_string_ids;
  /// If set, the rows of each write form a tight cluster.
  bool has_topics = false;

  Id get_id(std::size_t row) const {
    return has_string_ids ? Id("row " + std::to_string(row)) : Id(static_cast<std::int64_t>(row));
  }

  /// Returns a row of the specimen "basic" in tests/data/specimens.py.
  Record make_specimen_record(std::size_t row) const {
    return {get_id(row),
            {static_cast<float>(row % 7 + 1), static_cast<float>(row % 11),
             static_cast<float>(row % 13), static_cast<float>(row) / 8},
            "document " + std::to_string(row),
            R"({"n":)" + std::to_string(row) + R"(,"even":)" + (row % 2 == 0 ? "true}" : "false}")};
  }

  /// `write_number` 0 selects the row of the specimen.
  Record make_record(std::size_t row, std::size_t write_number) const {
    if (write_number == 0) return make_specimen_record(row);
    Record record{get_id(row), {static_cast<float>(write_number + 1)}};
    for (std::size_t i = 1; i < dim; ++i) {
      record.vector.push_back(static_cast<float>((row + 3) * (write_number + i) * 7919 % 1009) -
                              500);
      if (!has_topics) continue;
      record.vector[i] = record.vector[i] / 64 +
                         static_cast<float>(write_number * write_number * (i + 2) * 7919 % 1009) -
                         500;
    }
    if (row % 3 != 0) record.document = std::string((row * write_number) % 40, 'd');
    if (row % 2 == 0) record.metadata = R"({"write":)" + std::to_string(write_number) + "}";
    return record;
  }

  /// Returns the state of `db`. Throws unless every row equals a generated row and a search finds
  /// it.
  State read_state(const Database& db) const {
    std::vector<Id> ids(row_count);
    for (std::size_t row = 0; row < row_count; ++row) ids[row] = get_id(row);
    const auto records = db.get(ids);
    State state;
    for (std::size_t row = 0; row < row_count; ++row) {
      const auto& stored_record = records[row];
      if (!stored_record) continue;
      const bool is_specimen_row = stored_record->document.value_or("").starts_with("document");
      state[row] = is_specimen_row ? 0 : static_cast<std::size_t>(stored_record->vector[0]) - 1;
      if (*stored_record != make_record(row, state[row]))
        throw std::logic_error("a stored row matches no write");
    }
    if (db.size() != state.size())
      throw std::logic_error("size() differs from the number of rows that get() returned");
    if (state.empty()) return state;
    const auto query = make_record(state.rbegin()->first, state.rbegin()->second).vector;
    const Hits hits = db.search(query, {.k = 5, .ef = 200});
    if (hits.size() != std::min<std::size_t>(5, state.size()) || hits[0].score != 0) {
      throw std::logic_error("a search misses a row");
    }
    return state;
  }
};

/// The states that a database may be in: the last durable state and every later one.
class History {
 public:
  State get_current_state() const {
    const std::lock_guard lock(mutex_);
    return states_.back();
  }

  /// Records an unacknowledged write, which may or may not be stored, even if it fails.
  void begin_write(State next_state) {
    const std::lock_guard lock(mutex_);
    unacknowledged_states_.push_back(std::move(next_state));
  }

  void acknowledge_write() {
    const std::lock_guard lock(mutex_);
    states_.push_back(unacknowledged_states_.back());
    unacknowledged_states_.clear();
  }

  void make_durable() {
    const std::lock_guard lock(mutex_);
    states_.erase(states_.begin(), states_.end() - 1);
  }

  std::vector<State> get_allowed_states(bool is_after_power_failure) const {
    const std::lock_guard lock(mutex_);
    std::vector<State> states(is_after_power_failure ? states_.begin() : states_.end() - 1,
                              states_.end());
    states.insert(states.end(), unacknowledged_states_.begin(), unacknowledged_states_.end());
    return states;
  }

  /// Records the recovered `state`. After a kill without a power failure, it is not yet durable.
  void record_recovery(const State& state, bool is_after_power_failure) {
    const std::lock_guard lock(mutex_);
    if (is_after_power_failure) states_.clear();
    states_.push_back(state);
    unacknowledged_states_.clear();
  }

 private:
  mutable std::mutex mutex_;
  std::vector<State> states_{{}};
  std::vector<State> unacknowledged_states_;
};

}  // namespace bitsieve::test
