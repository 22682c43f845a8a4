#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

TEST_CASE("read_settings needs no lock, and throws not_found without a database") {
  const TemporaryDirectory directory;
  const Database db = Database::open(directory / "db", {.dim = 7, .metric = Metric::l2});
  const DatabaseSettings settings = Database::read_settings(directory / "db");
  CHECK(settings.dim == 7);
  CHECK(settings.metric == Metric::l2);
  CHECK(capture_error_text([&] {
          Database::read_settings(directory / "other");
        }).starts_with("not_found"));
}

TEST_CASE("remove_if_unused removes only what the handle created and never wrote") {
  const TemporaryDirectory directory;
  const Path path = directory / "db";
  const OpenOptions options{.dim = 1, .remove_if_unused = true};
  const std::vector<float> vector{1};
  SUBCASE("a new directory") {
    Database::open(path, options).close();
    CHECK(!std::filesystem::exists(path));
  }
  SUBCASE("an existing empty directory") {
    std::filesystem::create_directory(path);
    Database::open(path, options).close();
    CHECK(std::filesystem::is_empty(path));
  }
  SUBCASE("an existing empty database") {
    Database::open(path, {.dim = 1}).close();
    Database::open(path, options).close();
    CHECK(Database::open(path).size() == 0);
  }
  SUBCASE("a written database") {
    Database::open(path, options).upsert({{1}, vector});
    CHECK(Database::open(path).size() == 1);
  }
}

TEST_CASE("an Error has the row, the reason and the parameter names as fields") {
  const TemporaryDirectory directory;
  const auto capture_thrown_error = [](auto call) -> std::optional<Error> {
    try {
      call();
    } catch (const Error& error) {
      return error;
    }
    return std::nullopt;
  };
  const Error option_error = capture_thrown_error([&] {
                               Database::open(directory / "db", {.dim = 2, .index_dim = 3});
                             }).value();
  CHECK(std::ranges::contains(option_error.get_parameter_names(), "index_dim"));
  CHECK(!option_error.row());

  const Database db = Database::open(directory / "db", {.dim = 1});
  const std::vector<float> vectors{1, NAN};
  const Error row_error =
      capture_thrown_error([&] { db.validate_batch({{1, 2}, vectors}); }).value();
  CHECK(row_error.row() == 1);
  CHECK(std::string("row 1: ") + row_error.get_reason() == row_error.what());
}

}  // namespace
}  // namespace bitsieve::test
