#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "bitsieve/progress.hpp"
#include "interrupts.hpp"

namespace bitsieve::cli {

/// A progress line that is redrawn in place on standard error, if that is a terminal.
class ProgressLine {
 public:
  /// `streams_results` means that the command prints results while it runs. The line is then hidden
  /// if standard output is a terminal.
  explicit ProgressLine(bool streams_results = false);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  /// Erases the line.
  ~ProgressLine();

  /// Shows the progress of a loop in the command itself. `fraction` is from 0 to 1, if known.
  void show(std::string_view phase, std::size_t completed_count, std::optional<double> fraction);
  void show(const Progress& progress);

  /// Prints `text` on a permanent line, even if standard error is not a terminal.
  void print_note(const std::string& text) const;

 private:
  using Clock = std::chrono::steady_clock;

  void draw(const Progress& progress, std::optional<double> fraction);

  bool is_visible_;
  bool has_drawn_ = false;
  Clock::time_point start_time_ = Clock::now();
  Clock::time_point last_draw_time_;
  std::string phase_;
  /// The completed count at the start of `phase_`, which is above 0 if the phase was resumed.
  std::size_t initial_count_ = 0;
};

/// Runs the engine operation `call` and shows its progress. A deferred signal cancels it.
template <typename Call>
auto run_with_progress(Call call) {
  ProgressLine line;
  const Monitor monitor([&line](const Progress& progress) {
    line.show(progress);
    throw_if_interrupted();
    return true;
  });
  return call();
}

}  // namespace bitsieve::cli
