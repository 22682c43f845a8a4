#include "engine/base/fair_mutex.hpp"

#include "engine/base/progress_phase.hpp"

namespace bitsieve {

void FairMutex::acquire(bool is_cancellable) {
  std::unique_lock lock(mutex_);
  if (is_cancellable) cancelled_tickets_.reserve(next_ticket_ - served_ticket_);
  const std::uint64_t ticket = next_ticket_++;
  const auto is_served = [&] { return served_ticket_ == ticket; };
  if (!is_cancellable || is_served()) return ticket_served_.wait(lock, is_served);
  const ProgressPhase phase("waiting", 0);
  while (!ticket_served_.wait_for(lock, wait_report_interval, is_served)) {
    lock.unlock();
    try {
      phase.report(0);
    } catch (...) {
      lock.lock();
      is_served() ? serve_next_ticket() : cancelled_tickets_.push_back(ticket);
      throw;
    }
    lock.lock();
  }
}

void FairMutex::serve_next_ticket() {
  do {
    ++served_ticket_;
  } while (std::erase(cancelled_tickets_, served_ticket_) > 0);
  ticket_served_.notify_all();
}

void FairMutex::unlock() {
  const std::lock_guard lock(mutex_);
  serve_next_ticket();
}

}  // namespace bitsieve
