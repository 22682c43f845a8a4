#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace bitsieve {

/// Returns a counter that differs between a process and its forked child. It makes no system call.
std::uint32_t get_fork_generation();

/// Registers `descriptor` to be closed in every forked child. A `flock` belongs to all copies of
/// its descriptor, so a child would otherwise keep a database locked after its parent exits.
void close_in_forked_child(int descriptor);
/// Reverts `close_in_forked_child`.
void cancel_close_in_forked_child(int descriptor);

struct PageFaults {
  std::uint64_t major = 0;
  std::uint64_t minor = 0;
};

/// Returns the cumulative page faults of this thread, or of the process if the system has no
/// per-thread counts.
PageFaults get_page_faults();

/// Lowers this thread's scheduling priority irreversibly. Threads that it starts inherit the
/// priority.
void lower_thread_priority();

/// Returns 64 bits from the system's entropy source.
std::uint64_t generate_random_number();

/// Returns a random (version 4) UUID in its text form.
std::string generate_uuid();

}  // namespace bitsieve
