#pragma once

namespace bitsieve::cli {

/// Makes the first SIGINT or SIGTERM only set a flag, which `throw_if_interrupted` checks.
void defer_interrupts();
/// Makes SIGINT or SIGTERM print `message` and terminate the process without any cleanup.
void terminate_on_interrupt(const char* message);

/// Throws `cancelled` if a deferred signal was received.
void throw_if_interrupted();
/// Terminates the process with the deferred signal, if any, so that a shell loop stops too.
void reraise_interrupt();

}  // namespace bitsieve::cli
