#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <atomic>

/// Releases and acquires the GIL in a way that survives the interpreter's exit.
namespace bitsieve::python {

/// Returns `call()`, which runs Python code or acquires the GIL.
///
/// Before Python 3.14, a daemon thread that needs the GIL during finalization calls
/// `pthread_exit`, and unwinding through C++ would abort the process. Such a thread blocks here
/// permanently instead, as it does in later versions.
template <typename Call>
auto run_python(Call call) {
  try {
    return call();
  } catch (const abi::__forced_unwind&) {
    for (;;) ::pause();
  }
}

/// Releases the GIL for its scope.
class ReleasedGil {
 public:
  ReleasedGil() {
    ++active_count_;
    thread_state_ = PyEval_SaveThread();
  }
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil() {
    --active_count_;
    acquire();
  }

  /// Returns `call()`, run with the GIL held.
  template <typename Call>
  auto run_with_gil(Call call) {
    acquire();
    struct Release {
      ~Release() { PyEval_SaveThread(); }
    } const release;
    return run_python(call);
  }

  /// Returns whether any thread is in the scope of a `ReleasedGil`.
  static bool is_any_active() { return active_count_ > 0; }

 private:
  void acquire() {
    run_python([this] { PyEval_RestoreThread(thread_state_); });
  }

  inline static std::atomic<std::size_t> active_count_{0};
  PyThreadState* thread_state_;
};

}  // namespace bitsieve::python
