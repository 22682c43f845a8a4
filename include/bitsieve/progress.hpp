#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "bitsieve/export.h"

namespace bitsieve {

struct Progress {
  /// The name of the current phase, such as "copying". A call may have several phases.
  std::string_view phase{};
  std::size_t done = 0;
  /// 0 if the amount of work is unknown.
  std::size_t total = 0;
  /// Both times refer to the current phase.
  double elapsed_s = 0;
  std::optional<double> remaining_s{};
};

/// For its lifetime, receives the progress of the long-running calls made by the thread that
/// created it: `rebuild`, `evaluate`, `sweep`, `search_batch`, `duplicates`, `tune`, `compact`,
/// `verify`, `backup` and `repair`. The callback runs on that thread.
///
/// A callback that returns false makes the call throw `cancelled`. An exception from the callback
/// propagates through the call. Either way no write is lost.
///
/// The callback may read the database. It may write to it, except during a call that itself writes
/// (other than `rebuild`), when the nested write throws `invalid_argument`. If it closes the
/// database, the handle rejects new calls at once, and closes when the outer call ends.
class BITSIEVE_API Monitor {
 public:
  using Callback = std::function<bool(const Progress&)>;

  enum class Coverage : std::uint8_t {
    long_calls,
    /// Also any other call that lasts longer than the interval, such as a large `upsert` or
    /// `close`. A cancelled write is stored either completely or not at all.
    all_calls,
  };

  /// `callback` runs at most once per `interval`, and also at the start of each phase of a rebuild.
  explicit Monitor(Callback callback,
                   std::chrono::milliseconds interval = std::chrono::milliseconds(100),
                   Coverage coverage = Coverage::long_calls);
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor();

 private:
  friend class ProgressPhase;
  friend class ShortCallScope;

  Callback callback_;
  std::chrono::milliseconds interval_;
  Coverage coverage_;
  std::chrono::steady_clock::time_point last_report_;
  Monitor* outer_;
};

}  // namespace bitsieve
