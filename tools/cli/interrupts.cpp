#include "interrupts.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>

#include "bitsieve/error.hpp"

namespace bitsieve::cli {
namespace {

std::atomic<int> received_signal = 0;
std::atomic<const char*> interrupt_message = "";

/// Installs `handler` for the first SIGINT or SIGTERM. An interrupted `read` is not restarted.
void install_one_shot_handler(void (*handler)(int)) {
  for (const int signal : {SIGINT, SIGTERM}) {
    struct sigaction action{};
    ::sigaction(signal, nullptr, &action);
    if (action.sa_handler == SIG_IGN) continue;  // A background job ignores SIGINT.
    action.sa_handler = handler;
    action.sa_flags = SA_RESETHAND;
    ::sigaction(signal, &action, nullptr);
  }
}

}  // namespace

void defer_interrupts() {
  install_one_shot_handler([](int signal) { received_signal = signal; });
}

void terminate_on_interrupt(const char* message) {
  interrupt_message = message;
  install_one_shot_handler([](int signal) {
    [[maybe_unused]] const auto written_bytes =
        ::write(STDERR_FILENO, interrupt_message, std::strlen(interrupt_message));
    std::raise(signal);
  });
}

void throw_if_interrupted() {
  if (received_signal != 0) throw Error(ErrorCode::cancelled, "interrupted");
}

void reraise_interrupt() {
  if (received_signal != 0) std::raise(received_signal);
}

}  // namespace bitsieve::cli
