#include "engine/base/ranked_mutex.hpp"

#include <doctest/doctest.h>

#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

TEST_CASE("debug checks reject a mutex that is acquired out of order" *
          doctest::skip(!has_debug_checks)) {
  RankedMutex<LockRank::checkpoint> lower_rank_mutex;
  RankedMutex<LockRank::log> higher_rank_mutex;
  {
    const std::lock_guard outer_lock(lower_rank_mutex);
    const std::lock_guard inner_lock(higher_rank_mutex);
  }
  const std::lock_guard outer_lock(higher_rank_mutex);
  CHECK(capture_error_text([&] {
          const std::lock_guard inner_lock(lower_rank_mutex);
        }).starts_with("internal_error"));
  CHECK(capture_error_text([&] { lower_rank_mutex.assert_held(); }).starts_with("internal_error"));
}

TEST_CASE("a failed BITSIEVE_CHECK throws, and quotes its condition") {
  const auto check_positive = [](int row_count) { BITSIEVE_CHECK(row_count > 0); };
  CHECK_NOTHROW(check_positive(1));
  const std::string error = capture_error_text([&] { check_positive(0); });
  CHECK(error.starts_with("internal_error"));
  CHECK(error.contains("row_count > 0"));
}

}  // namespace
}  // namespace bitsieve::test
