#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arguments.hpp"
#include "gil.hpp"

/// Wrappers that release the GIL around an engine call, because any call may block.
namespace bitsieve::python {

/// Accepts any object, including None, so that `arguments.hpp` reports a wrong type by name.
inline constexpr auto any_argument = nb::arg().none();

/// Returns `call()`, run without the GIL. Every 100 ms it calls `on_progress` with the GIL, which
/// returns false to cancel. An exception, such as KeyboardInterrupt, propagates through the engine.
template <typename OnProgress, typename Call>
auto run_engine(OnProgress on_progress, const Call& call) {
  ReleasedGil released_gil;
  const Monitor monitor(
      [&](const Progress& progress) {
        return released_gil.run_with_gil([&] { return on_progress(progress); });
      },
      std::chrono::milliseconds(100), Monitor::Coverage::all_calls);
  return call();
}

/// Returns `call()`. Signal handlers run periodically during it, so Ctrl-C interrupts it.
template <typename Call>
auto run_without_gil(const Call& call) {
  const auto check_signals = [](const Progress&) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    return true;
  };
  return run_engine(check_signals, call);
}

/// Returns `call()`, and reports its progress to `progress_callback`, which returns False to
/// cancel. Python runs signal handlers on entering the callback.
template <typename Call>
auto run_with_progress(nb::handle progress_callback, const Call& call) {
  const auto forward_progress = [progress_callback](const Progress& progress) {
    return nb::cast<bool>(progress_callback(progress.phase, progress.done, progress.total,
                                            progress.elapsed_s, progress.remaining_s));
  };
  return run_engine(forward_progress, call);
}

/// Returns a binding for `method`, which takes no arguments.
template <typename Class, typename Method>
auto bind_without_gil(Method method) {
  return [method](Class& object) { return run_without_gil([&] { return (object.*method)(); }); };
}

template <typename Source>
std::size_t get_dimension(const Source& source) {
  return run_without_gil([&] { return source.dim(); });
}

void bind_rows(nb::module_& module, nb::class_<Database>& database);
void bind_search(nb::module_& module, nb::class_<Database>& database,
                 nb::class_<Migration>& migration);
void bind_maintenance(nb::module_& module, nb::class_<Database>& database,
                      nb::class_<Migration>& migration);

}  // namespace bitsieve::python
