#pragma once

#include <source_location>

namespace bitsieve {

#ifdef NDEBUG
inline constexpr bool has_debug_checks = false;
#else
inline constexpr bool has_debug_checks = true;
#endif

/// Throws `internal_error`, naming `condition` and its location.
[[noreturn, gnu::cold]] void throw_failed_check(
    const char* condition, std::source_location location = std::source_location::current());

}  // namespace bitsieve

/// Asserts an invariant in every build. A failure throws, and never aborts the host process. It is
/// for bugs only: invalid input and corrupt files have their own error codes.
#define BITSIEVE_CHECK(condition) \
  ((condition) ? void() : ::bitsieve::throw_failed_check(#condition))

/// Asserts an invariant in an inner loop, or one that is costly to test. `condition` is evaluated
/// only without NDEBUG.
#define BITSIEVE_DCHECK(condition)                       \
  (!::bitsieve::has_debug_checks || (condition) ? void() \
                                                : ::bitsieve::throw_failed_check(#condition))
