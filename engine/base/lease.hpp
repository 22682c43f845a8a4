#pragma once

#include <functional>
#include <memory>
#include <utility>

namespace bitsieve {

/// Defers an action until all current holders of a shared lease have released it, and so have the
/// holders of every older lease.
class Lease {
 public:
  Lease() = default;
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() {
    if (on_expiry_) on_expiry_();
  }

  /// Replaces `current` with a new lease, and calls `on_expiry` once the previous one has no
  /// holder. `on_expiry` may run on any thread, and must not throw.
  static void renew(std::shared_ptr<Lease>& current, std::move_only_function<void()> on_expiry) {
    current->next_ = std::make_shared<Lease>();
    current->on_expiry_ = std::move(on_expiry);
    current = std::shared_ptr(current->next_);
  }

 private:
  std::move_only_function<void()> on_expiry_;
  std::shared_ptr<Lease> next_;
};

}  // namespace bitsieve
