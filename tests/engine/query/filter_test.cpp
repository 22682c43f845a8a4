#include <doctest/doctest.h>

#include <ctime>
#include <nlohmann/json.hpp>
#include <set>

#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

using Json = nlohmann::json;

/// Returns a negative, zero or positive value for `a` less than, equal to or greater than `b`, or
/// `nullopt` if they are not comparable.
std::optional<int> compare_json_values(const Json& a, const Json& b) {
  const auto to_number = [](const Json& value) {
    if (value.is_number_unsigned()) return static_cast<long double>(value.get<std::uint64_t>());
    if (value.is_number_integer()) return static_cast<long double>(value.get<std::int64_t>());
    return static_cast<long double>(value.get<double>());
  };
  if (a.is_number() && b.is_number())
    return to_number(a) < to_number(b) ? -1 : to_number(a) > to_number(b) ? 1 : 0;
  if (a.is_string() && b.is_string()) return a.get<std::string>().compare(b.get<std::string>());
  return std::nullopt;
}

bool are_json_values_equal(const Json& a, const Json& b) {
  return compare_json_values(a, b).value_or(a == b ? 0 : 1) == 0;
}

bool is_in_json_list(const Json& value, const Json& list) {
  return std::any_of(list.begin(), list.end(),
                     [&](const Json& item) { return are_json_values_equal(item, value); });
}

/// Whether `predicate` holds for the value or, if that is a list, for any of its members.
template <typename Predicate>
bool matches_any(const Json* value, Predicate predicate) {
  if (value == nullptr) return false;
  return value->is_array() ? std::any_of(value->begin(), value->end(), predicate)
                           : predicate(*value);
}

bool is_bound(const std::string& name) { return name.starts_with("$g") || name.starts_with("$l"); }

bool satisfies_bounds(const Json& value, const Json& condition) {
  for (const auto& [name, operand] : condition.items()) {
    if (!is_bound(name)) continue;
    const auto order = compare_json_values(value, operand);
    if (!order || !(*order == 0 ? name.ends_with('e') : (*order > 0) == name.starts_with("$g"))) {
      return false;
    }
  }
  return true;
}

bool matches_condition(const Json* value, const Json& condition);

bool matches_operator(const Json* value, const std::string& name, const Json& operand) {
  if (name == "$not") return !matches_condition(value, operand);
  if (name == "$ne") return !matches_operator(value, "$eq", operand);
  if (name == "$nin") return !matches_operator(value, "$in", operand);
  if (name == "$exists") return (value != nullptr) == operand.get<bool>();
  if (name == "$contains")
    return value != nullptr && value->is_array() && is_in_json_list(operand, *value);
  return matches_any(value, [&](const Json& item) {
    return name == "$eq" ? are_json_values_equal(item, operand) : is_in_json_list(item, operand);
  });
}

bool matches_condition(const Json* value, const Json& condition) {
  if (!condition.is_object()) return matches_operator(value, "$eq", condition);
  const auto is_in_range = [&](const Json& item) { return satisfies_bounds(item, condition); };
  bool is_match = true;
  for (const auto& [name, operand] : condition.items()) {
    is_match = is_match && (is_bound(name) ? matches_any(value, is_in_range)
                                           : matches_operator(value, name, operand));
  }
  return is_match;
}

/// The reference evaluator, which interprets `filter` directly on one row's `metadata`.
bool matches_filter(const Json& metadata, const Json& filter) {
  const auto matches_child = [&](const Json& child) { return matches_filter(metadata, child); };
  bool is_match = true;
  for (const auto& [key, value] : filter.items()) {
    is_match = is_match &&
               (key == "$and"  ? std::all_of(value.begin(), value.end(), matches_child)
                : key == "$or" ? std::any_of(value.begin(), value.end(), matches_child)
                : key == "$not"
                    ? !matches_filter(metadata, value)
                    : matches_condition(metadata.contains(key) ? &metadata[key] : nullptr, value));
  }
  return is_match;
}

class FilterGenerator {
 public:
  Json make_metadata() {
    Json object = Json::object();
    for (const char* field : {"a", "b", "", "time"}) {
      if (draw_index(8) == 0) continue;
      object[field] = field[0] == 't' ? Json(draw_index(100'000)) : make_scalar();
      if (draw_index(4) != 0) continue;
      Json& list = object[field] = Json::array();
      for (std::size_t count = draw_index(4); count > 0; --count) {
        list.push_back(draw_index(6) == 0   ? Json::array({3})
                       : draw_index(4) == 0 ? make_bound()
                                            : make_scalar());
      }
      if (draw_index(6) == 0) object[field] = Json{{"a", 3}};
    }
    return object;
  }

  Json make_filter(int depth) {
    Json object = Json::object();
    for (std::size_t key_count = 1 + draw_index(3) / 2; key_count > 0; --key_count) {
      const std::size_t kind = depth == 0 ? 9 : draw_index(10);
      if (kind < 3) {
        object[kind == 0 ? "$and" : "$or"] =
            Json::array({make_filter(depth - 1), make_filter(depth - 1)});
      } else if (kind == 3) {
        object["$not"] = make_filter(depth - 1);
      } else {
        object[std::array{"a", "b", "", "time", "time", "missing"}[draw_index(6)]] =
            make_condition();
      }
    }
    return object;
  }

  std::size_t draw_index(std::size_t count) { return random_engine_() % count; }

 private:
  Json make_scalar() {
    static const Json values = Json::parse(
        R"([null, true, false, 0, -0.0, 1, 3, 3.0, 3.5, -2, -1e300, 9007199254740992, 9007199254740993,
            9007199254740992.0, -9223372036854775808, 18446744073709551615, "", "1", "a", "a\u0000", "ab",
            "é", "2024-01-31", "2024-02-01"])");
    if (draw_index(12) == 0)
      return std::string(255 + draw_index(3), 'a') + std::string(draw_index(2), 'b');
    return draw_index(3) == 0 ? Json("common") : values[draw_index(values.size())];
  }

  Json make_bound() {
    for (;;) {
      Json value = draw_index(2) == 0 ? Json(draw_index(100'000)) : make_scalar();
      if (value.is_number() || (value.is_string() && value.get<std::string>().size() <= 256))
        return value;
    }
  }

  Json make_condition() {
    if (draw_index(6) == 0) return make_scalar();
    Json object;
    for (std::size_t count = 1 + draw_index(2); count > 0; --count) {
      const std::string name =
          std::array{"$eq",  "$ne", "$contains", "$gt",     "$gte", "$lt",
                     "$lte", "$in", "$nin",      "$exists", "$not"}[draw_index(11)];
      object[name] = name == "$not"                    ? make_condition()
                     : name == "$exists"               ? Json(draw_index(2) == 0)
                     : name == "$in" || name == "$nin" ? Json::array({make_scalar(), make_scalar()})
                     : name[1] == 'g' || name[1] == 'l' ? make_bound()
                                                        : make_scalar();
    }
    return object;
  }

  std::mt19937_64 random_engine_{1};
};

TEST_CASE("count, scan, search and remove_where match a reference evaluator on random filters") {
  const TemporaryDirectory directory;
  Database db = Database::open(directory / "db", {.dim = 4});
  FilterGenerator generator;
  std::map<Id, Json> model;
  for (int round = 0; round < 6; ++round) {
    const Vectors vectors = make_gaussian_vectors(round == 0 ? 4000 : 400, 4, round);
    Batch batch{.vectors = vectors.values};
    for (std::size_t row = 0; row < vectors.size(); ++row) {
      batch.ids.emplace_back(static_cast<std::int64_t>(generator.draw_index(20'000)));
      const Json& metadata = model[batch.ids.back()] =
          row % 50 == 0 ? Json::object() : generator.make_metadata();
      batch.metadata.push_back(row % 100 == 0 ? std::nullopt : std::optional(metadata.dump()));
    }
    db.upsert(batch);
    if (round % 2 == 0) db.checkpoint();

    for (int trial = 0; trial < 60; ++trial) {
      const Json filter = generator.make_filter(trial % 3);
      const std::string where = filter.dump();
      INFO(where);
      std::set<Id> expected;
      for (const auto& [id, metadata] : model) {
        if (matches_filter(metadata, filter)) expected.insert(id);
      }
      REQUIRE(db.count(where) == expected.size());
      std::set<Id> scanned;
      Cursor cursor = db.scan(where);
      for (auto rows = cursor.next(333); !rows.empty(); rows = cursor.next(333)) {
        for (const Record& row : rows) scanned.insert(row.id);
      }
      REQUIRE(scanned == expected);
      const Hits hits = db.search(vectors[0], {.k = 5, .where = where, .ef = 20});
      CHECK(hits.size() == std::min<std::size_t>(5, expected.size()));
      for (const Hit& hit : hits) CHECK(expected.contains(hit.id));
      if (trial % 10 == 0 && expected.size() < 200) {
        CHECK(db.remove_where(where) == expected.size());
        for (const Id& id : expected) model.erase(id);
      }
    }
  }
}

TEST_CASE("count rejects a malformed filter and reports the JSON path of the error") {
  const TemporaryDirectory directory;
  Database db = Database::open(directory / "db", {.dim = 2});
  const auto check_rejected = [&](const std::string& where, const std::string& expected_prefix) {
    const std::string error = capture_error_text([&] { db.count(where); });
    INFO(error);
    CHECK(error.starts_with("invalid_argument: " + expected_prefix));
  };
  check_rejected(R"({"$or": [{"a": 1}, {"year": {"$gtt": 3}}]})",
                 "where.$or[1].year.$gtt: unknown operator");
  check_rejected(R"({"$xor": []})", "where.$xor: unknown operator");
  check_rejected(R"({"$and": []})", "where.$and: expected a list");
  check_rejected(R"({"a": {"$gt": true}})", "where.a.$gt: expected a number or a string");
  check_rejected(R"({"a": {"$in": [1, [2]]}})", "where.a.$in[1]: expected a number");
  check_rejected(R"({"a": [1]})", "where.a: expected a number");
  check_rejected(R"({"a": {}})", "where.a: expected a value or an operator");
  check_rejected(R"({"$or": [{"a": 1}, {}]})", "where.$or[1]: expected a filter, not an empty one");
  check_rejected("[]", "where: expected an object");
  check_rejected(R"({"a": })", "where.a: it is not valid JSON near byte 6");
  check_rejected(R"({"a": {"$in": [1, tru]}})",
                 "where.a.$in[1]: it is not valid JSON near byte 18");
  check_rejected(R"({"a": nul})", "where.a: it is not valid JSON");
  check_rejected(R"({"a": 1e999})", "where.a: it is not valid JSON");
  check_rejected(R"({"a": 01})", "where.a: it is not valid JSON");
  check_rejected(R"({"a": 1} {"b": 2})", "where: it is not valid JSON near byte 9");
  check_rejected(R"({"a": 1)", "where: it is not valid JSON");
  check_rejected(R"({"a": [1,], "a": 1})", "where.a[1]: it is not valid JSON");
  check_rejected("{\"a\": \"\xff\"}", "where: it is not valid JSON");
  check_rejected(" ", "where: it is not valid JSON");
  check_rejected("{" + std::string(max_filter_bytes - 1, ' ') + "}",
                 "where: it has 16777217 bytes");
  const auto nest_filter = [](std::size_t depth) {
    std::string text;
    for (std::size_t level = 1; level < depth; ++level) text += R"({"$not":)";
    return text + R"({"a":1)" + std::string(depth, '}');
  };
  CHECK(db.count(nest_filter(max_json_depth)) == 0);
  check_rejected(nest_filter(max_json_depth + 1), "where.$not.$not.$not");
  const std::string deep_filter = nest_filter(100'000);
  CHECK(capture_error_text([&] {
          db.count(deep_filter);
        }).ends_with("it is nested more than 64 deep"));
  CHECK(capture_error_text([&] { db.remove_where("{}"); }) ==
        "invalid_argument: where is empty, which would delete every row");
}

std::vector<Id> scan_ids(const Database& db, const std::string& where) {
  std::vector<Id> ids;
  for (const Record& record : db.scan(where).next(100)) ids.push_back(record.id);
  std::ranges::sort(ids);
  return ids;
}

TEST_CASE("a condition on a list matches any member, in the write buffer and in a segment") {
  const TemporaryDirectory directory;
  Database db = Database::open(directory / "db", {.dim = 1});
  db.upsert({make_id_range(0, 6),
             std::vector(6, 1.0F),
             {},
             {R"({"f":[1,9]})", R"({"f":[5,5]})", R"({"f":5})", R"({"f":[]})", R"({"f":[[5],"x"]})",
              "{}"}});
  const std::vector<std::pair<std::string, std::vector<Id>>> cases{
      {R"({"f":5})", {1, 2}},
      {R"({"f":{"$ne":5}})", {0, 3, 4, 5}},
      {R"({"f":{"$not":{"$eq":5}}})", {0, 3, 4, 5}},
      {R"({"f":{"$in":[9.0,"x"]}})", {0, 4}},
      {R"({"f":{"$nin":[9.0,"x"]}})", {1, 2, 3, 5}},
      {R"({"f":{"$in":[]}})", {}},
      {R"({"f":{"$contains":5}})", {1}},
      {R"({"f":{"$eq":5,"$not":{"$contains":5}}})", {2}},
      {R"({"f":{"$gt":5}})", {0}},
      {R"({"f":{"$gt":2,"$lt":8}})", {1, 2}},
      {R"({"f":{"$gt":8,"$lt":2}})", {}},
      {R"({"$and":[{"f":{"$gt":8}},{"f":{"$lt":2}}]})", {0}},
      {R"({"f":{"$not":{"$gte":5}}})", {3, 4, 5}},
      // An integer beyond 64 bits is a double.
      {R"({"f":{"$lt":1000000000000000000000000000000}})", {0, 1, 2}},
      // The last value of a repeated key counts.
      {R"({"f":{"$unknown":1},"\u0066":9})", {0}},
      {R"({"f":{"$gt":8,"$gt":4}})", {0, 1, 2}},
  };
  for (int round = 0; round < 2; ++round) {
    for (const auto& test_case : cases) {
      INFO(test_case.first);
      CHECK(scan_ids(db, test_case.first) == test_case.second);
    }
    db.checkpoint();
  }
}

TEST_CASE("long $or, $and and $in lists are parsed and evaluated in linear time") {
  const TemporaryDirectory directory;
  Database db = Database::open(directory / "db", {.dim = 1, .threads = 1});
  const std::string long_field(2'000'000, 'f');
  db.upsert({make_id_range(0, 3),
             std::vector(3, 1.0F),
             {},
             {R"({"a":7})", R"({"a":[-1,4321]})", Json{{long_field, 7}}.dump()}});
  // `prefix` and `suffix` enclose each number below `count`.
  const auto make_list = [](std::size_t count, const char* prefix, const char* suffix) {
    std::string text;
    for (std::size_t number = 0; number < count; ++number) {
      text += (number == 0 ? "[" : ",") + (prefix + std::to_string(number) + suffix);
    }
    return text + "]";
  };
  const auto measure_cpu_time = [&](std::size_t count) {
    const std::clock_t start = std::clock();
    CHECK(db.count(R"({"$or":)" + make_list(count, R"({"a":)", "}") + "}") == 2);
    CHECK(db.count(R"({"$and":)" + make_list(count, R"({"a":{"$ne":)", "}}") + "}") == 1);
    CHECK(db.count("{\"" + long_field + R"(":{"$in":)" + make_list(count, "", "") + "}}") == 1);
    return std::clock() - start;
  };
  // The ratio is 20 if the time is linear, and 400 if it is quadratic.
  const std::clock_t short_time = measure_cpu_time(5'000);
  CHECK(measure_cpu_time(100'000) < 100 * short_time);
}

TEST_CASE("replay deletes the rows that a filter matched, not those that match it later") {
  const TemporaryDirectory directory;
  Database db = Database::open(directory / "db", {.dim = 1});
  db.upsert(
      {{1, 2}, std::vector{1.0F, 2.0F}, {}, {R"({"old":true})", R"({"old":true,"old":false})"}});
  CHECK(db.remove_where(R"({"old":true})") == 1);
  db.upsert({{3}, std::vector{3.0F}, {}, {R"({"old":true})"}});
  write_directory(directory / "crashed", read_directory(directory / "db"));
  const Database recovered = Database::open(directory / "crashed");
  CHECK(std::array{recovered.contains(1), recovered.contains(2), recovered.contains(3)} ==
        std::array{false, true, true});
}

TEST_CASE("scan finds the rows of a value at any selectivity within a segment") {
  const TemporaryDirectory directory;
  const Vectors base = make_gaussian_vectors(10'240, 2, 1);
  Database db = Database::open(directory / "db", {.dim = base.dim});
  const std::array<std::size_t, 6> percentages{1, 2, 4, 50, 98, 100};
  const auto has_value = [](std::size_t row, std::size_t percent) {
    return row * 37 % 100 < percent;
  };
  Batch batch{make_id_range(0, base.size()), base.values};
  for (std::size_t row = 0; row < base.size(); ++row) {
    Json metadata;
    for (const std::size_t percent : percentages) {
      metadata[std::to_string(percent)] = has_value(row, percent);
    }
    batch.metadata.emplace_back(metadata.dump());
  }
  db.upsert(batch);
  db.checkpoint();
  for (const std::size_t percent : percentages) {
    std::set<Id> expected;
    std::set<Id> actual;
    for (std::size_t row = 0; row < base.size(); ++row) {
      if (has_value(row, percent)) expected.insert(batch.ids[row]);
    }
    const Json where{{std::to_string(percent), true}};
    for (const Record& record : db.scan(where.dump()).next(base.size())) actual.insert(record.id);
    CHECK(actual == expected);
  }
}

}  // namespace
}  // namespace bitsieve::test
