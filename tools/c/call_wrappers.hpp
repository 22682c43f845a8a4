#pragma once

#include <exception>
#include <optional>
#include <string>

#include "bitsieve/bitsieve.h"
#include "bitsieve/database.hpp"

struct bitsieve_database {
  bitsieve::Database database;
};

namespace bitsieve::c {

[[noreturn]] void throw_invalid_argument(const std::string& message);

/// Records the exception being handled as this thread's last error, and returns its status.
bitsieve_status set_last_error(const std::exception& exception) noexcept;

/// Starts `monitor` if this thread has a progress callback.
void start_monitor(std::optional<Monitor>& monitor);

/// Runs `body` with this thread's progress callback, and converts an exception to a status.
template <typename Body>
bitsieve_status translate_exceptions(Body body) {
  try {
    std::optional<Monitor> monitor;
    start_monitor(monitor);
    body();
    return BITSIEVE_OK;
  } catch (const std::exception& exception) {
    return set_last_error(exception);
  }
}

template <typename T>
T* require_non_null(T* pointer, const char* name) {
  if (pointer == nullptr) throw_invalid_argument(std::string(name) + " is null");
  return pointer;
}

/// Stores the return value of `body` in `*result`, or zero on failure. `result` must not be null.
template <typename T, typename Body>
bitsieve_status store_result(T* result, Body body) {
  if (result != nullptr) *result = T{};
  return translate_exceptions([&] {
    require_non_null(result, "the pointer for the result");
    *result = body();
  });
}

/// Like `store_result`, but a null `result` discards the value.
template <typename T, typename Body>
bitsieve_status store_optional_result(T* result, Body body) {
  T discarded_result{};
  return store_result(result != nullptr ? result : &discarded_result, body);
}

/// Returns a null-terminated copy of `text`, which the caller releases with `bitsieve_free`.
char* allocate_c_string(const std::string& text);

/// Stores the return value of `body` as JSON in `*report`, unless `report` is null.
template <typename Body>
bitsieve_status store_report(char** report, Body body) {
  return store_optional_result(report, [&] {
    const auto result = body();
    return report != nullptr ? allocate_c_string(to_json(result)) : nullptr;
  });
}

inline Database& get_database(bitsieve_database* db) {
  return require_non_null(db, "db")->database;
}
inline const Database& get_database(const bitsieve_database* db) {
  return require_non_null(db, "db")->database;
}

}  // namespace bitsieve::c
