#pragma once

#include <map>
#include <vector>

#include "tools/c/call_wrappers.hpp"

// Each handle owns a C++ result, and the C structs (`views`) that point into it.

struct bitsieve_rows {
  explicit bitsieve_rows(std::vector<bitsieve::Record> source);
  explicit bitsieve_rows(bitsieve::Pending pending);

  std::vector<bitsieve::Record> records;
  std::vector<bitsieve_row> views;
};

struct bitsieve_hits {
  explicit bitsieve_hits(bitsieve::Hits source);

  bitsieve::Hits hits;
  std::vector<bitsieve_hit> views;
  /// The group keys that the caller has requested, by rank.
  std::map<std::size_t, std::optional<std::string>> group_keys;
};

struct bitsieve_groups {
  explicit bitsieve_groups(std::vector<std::vector<bitsieve::Id>> source);

  std::vector<std::vector<bitsieve::Id>> groups;
  std::vector<std::vector<bitsieve_id>> ids;
  std::vector<bitsieve_group> views;
};
