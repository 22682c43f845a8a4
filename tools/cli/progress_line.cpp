#include "progress_line.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <format>
#include <iostream>

#include "quantities.hpp"

namespace bitsieve::cli {
namespace {

constexpr auto redraw_interval = std::chrono::milliseconds(100);
constexpr std::string_view erase_line = "\r\x1b[K";

}  // namespace

ProgressLine::ProgressLine(bool streams_results)
    : is_visible_(::isatty(STDERR_FILENO) != 0 &&
                  !(streams_results && ::isatty(STDOUT_FILENO) != 0)) {}

ProgressLine::~ProgressLine() {
  if (has_drawn_) std::cerr << erase_line;
}

void ProgressLine::show(std::string_view phase, std::size_t completed_count,
                        std::optional<double> fraction) {
  const Clock::time_point now = Clock::now();
  if (has_drawn_ && now - last_draw_time_ < redraw_interval && fraction < 1) return;
  Progress progress{phase, completed_count, 0,
                    std::chrono::duration<double>(now - start_time_).count()};
  if (fraction && *fraction > 0)
    progress.remaining_s = progress.elapsed_s * (1 - *fraction) / *fraction;
  draw(progress, fraction);
}

void ProgressLine::show(const Progress& progress) {
  if (progress.phase != phase_ || progress.done < initial_count_) {
    phase_ = progress.phase;
    initial_count_ = progress.total > 0 && !progress.remaining_s ? progress.done : 0;
  }
  const double fraction = static_cast<double>(progress.done) / std::max<double>(progress.total, 1);
  draw(progress, progress.total > 0 ? std::optional(fraction) : std::nullopt);
}

void ProgressLine::print_note(const std::string& text) const {
  std::cerr << (has_drawn_ ? erase_line : "") << "bitsieve: note: " << text << '\n';
}

void ProgressLine::draw(const Progress& progress, std::optional<double> fraction) {
  if (!is_visible_) return;
  std::string line =
      std::format("{}{}: {}", erase_line, progress.phase, format_count(progress.done));
  if (fraction) line += std::format(" ({}%)", static_cast<int>(100 * std::min(*fraction, 1.0)));
  if (progress.elapsed_s > 0) {
    line += std::format(
        ", {} per second",
        format_count(std::llround((progress.done - initial_count_) / progress.elapsed_s)));
  }
  if (progress.remaining_s)
    line += std::format(", {} left", format_duration(*progress.remaining_s));
  std::cerr << line;
  has_drawn_ = true;
  last_draw_time_ = Clock::now();
}

}  // namespace bitsieve::cli
