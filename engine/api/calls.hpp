#pragma once

#include <experimental/scope>

#include "bitsieve/database.hpp"
#include "engine/api/handle.hpp"
#include "engine/base/progress_phase.hpp"
#include "engine/query/query_executor.hpp"
#include "engine/schema/validation.hpp"

/// Helpers that the methods of `Database` and `Migration` share.
namespace bitsieve {

/// Returns `call()`. Converts `std::bad_alloc` to `Error`, the only exception type of the API, and
/// rethrows the exception of a Monitor's callback unchanged.
template <typename Call>
auto translate_exceptions(const Call& call) {
  try {
    return call();
  } catch (const CancelledError& cancellation) {
    cancellation.rethrow_to_caller();
  } catch (const std::bad_alloc&) {
    throw_error(ErrorCode::io_error, "out of memory");
  }
}

/// Returns `call(*handle)`, for a long-running call, which reports progress to the thread's Monitor
/// whatever its `Coverage`. A callback may close or destroy the Database, so this shares ownership
/// of the handle, and completes such a close at the end.
template <typename Call>
auto run_long_call(std::shared_ptr<Handle> handle, Call call) {
  if (!handle) throw_invalid_argument("this database object was moved from");
  const std::experimental::scope_exit finish_close([&]() noexcept {
    try {
      handle->finish_deferred_close();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // The handle is closed, and the next open replays the log.
    }
  });
  return translate_exceptions([&] { return call(*handle); });
}

/// Like `run_long_call`, for a call that reports only to a Monitor with `Coverage::all_calls`.
template <typename Call>
auto run_call(std::shared_ptr<Handle> handle, Call call) {
  const ShortCallScope scope;
  return run_long_call(std::move(handle), call);
}

/// Validates `options`, and returns a `QueryExecutor` for the snapshot of `guard`.
QueryExecutor create_executor(const Handle::CallGuard& guard, const SearchOptions& options,
                              QueryMeter& meter);

Evaluation evaluate_snapshot(Handle& handle, const Handle::CallGuard& guard,
                             const EvaluateOptions& options);

/// Validates and commits `request`, whose batch has `next_vectors`.
void upsert_into_both_epochs(Handle& handle, WriteRequest& request, const WriteOptions& options);
/// Throws unless a migration is in progress and the batch's `next_vectors` are valid for it.
void validate_next_vectors(Handle& handle, const Batch& batch);

}  // namespace bitsieve
