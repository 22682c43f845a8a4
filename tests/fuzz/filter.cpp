#include "engine/query/filter.hpp"

#include <array>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "bitsieve/error.hpp"
#include "engine/inverted/buffer_terms.hpp"

namespace bitsieve::test {
namespace {

constexpr std::array<std::string_view, 4> rows{R"({"a":1,"b":"c"})", R"({"a":[1,2.5,"c",null]})",
                                               R"({"a":{"b":true},"":false})", "{}"};

/// Returns a bit mask of the `rows` that match `where`, or `nullopt` if `where` is rejected.
std::optional<std::uint64_t> select_rows(std::string_view where) {
  static BufferTerms index;
  index.extend(rows.size(), [](std::size_t position) { return rows[position]; });
  try {
    PositionBits bits(1);
    Filter::parse(where).mark_matches(index, bits);
    return bits[0] % (1U << rows.size());
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument) std::abort();
    return std::nullopt;
  }
}

/// Checks that an independent parser also accepts an accepted filter, and that the filter selects
/// the same rows after that parser has normalized it.
void check_filter(std::string_view where) {
  const auto selected = select_rows(where);
  if (!selected || where.empty()) return;
  const auto json = nlohmann::json::parse(where, nullptr, false);
  if (json.is_discarded() || select_rows(json.dump()) != selected) std::abort();
}

/// Replaces each byte above 127 with a token, so that short random inputs reach the operators.
std::string expand_tokens(std::string_view input) {
  constexpr std::array tokens{
      R"({"a":)",       R"({"b":)",        R"({"$and":[)", R"({"$or":[)",  R"({"$not":)",
      R"({"$eq":)",     R"({"$ne":)",      R"({"$in":[)",  R"({"$nin":[)", R"({"$gt":)",
      R"(,"$lte":)",    R"("c")",          "null",         "true",         "]}",
      R"({"$exists":)", R"({"$contains":)"};
  std::string text;
  for (const char character : input) {
    const auto byte = static_cast<std::uint8_t>(character);
    text += byte < 128 ? std::string(1, character) : tokens[byte % tokens.size()];
  }
  return text;
}

}  // namespace
}  // namespace bitsieve::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  bitsieve::test::check_filter(input);
  bitsieve::test::check_filter(bitsieve::test::expand_tokens(input));
  return 0;
}
