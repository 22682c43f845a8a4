#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "bitsieve/sizing.hpp"
#include "engine/base/errors.hpp"

// The page contains only numbers and fixed strings, and no user text, so nothing needs escaping.
namespace bitsieve {
namespace {

constexpr const char* page_header = R"(<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Bitsieve: which setting to choose</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em; color: #222; background: #fff }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(320px, 1fr)); gap: 1em 2em }
figure { margin: 0 } figcaption { font-weight: 600 } svg { width: 100%; font-size: 11px }
.table { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 2px 10px; text-align: right; border-bottom: 1px solid #ddd }
th:first-child, td:first-child { text-align: left }
.cheapest { background: #dff3e3; font-weight: 600 } .below-target { color: #777 }
</style>
<h1>Which setting to choose</h1>
)";

std::string format_fixed(double value, int decimals) {
  return format_text("{:.{}f}", value, decimals);
}

std::string format_byte_size(std::size_t bytes) {
  const auto amount = static_cast<double>(bytes);
  return amount >= 1e9 ? format_fixed(amount / 1e9, 1) + " GB"
                       : format_fixed(amount / 1e6, 1) + " MB";
}

struct PlotPoint {
  double x;
  double y;
};

/// One series of points for each value of `Originals`.
using PlotSeries = std::map<Originals, std::vector<PlotPoint>>;

/// Returns an SVG line chart. The x axis is logarithmic, with a tick at each value. If `target` is
/// set, the y axis shows recall, with a dashed line at `target`.
std::string render_plot(const std::string& title, const char* x_label, const PlotSeries& series,
                        std::optional<double> target) {
  constexpr std::array colours{"#1f6fb2", "#d98a00", "#b2283a"};
  constexpr double left = 48;
  constexpr double right = 330;
  constexpr double top = 24;
  constexpr double bottom = 190;
  std::vector<double> ticks;
  double min_y = target.value_or(0);
  double max_y = target ? 1 : 0;
  for (const auto& [originals, points] : series) {
    for (const PlotPoint& point : points) {
      if (std::find(ticks.begin(), ticks.end(), point.x) == ticks.end()) ticks.push_back(point.x);
      min_y = std::min(min_y, point.y);
      max_y = std::max(max_y, point.y);
    }
  }
  if (ticks.empty()) return "";
  if (target) min_y = std::max(0.0, std::floor(min_y * 25 - 0.25) / 25);
  if (!target) max_y = std::ceil(max_y / 20) * 20;
  const auto [min_tick, max_tick] = std::minmax_element(ticks.begin(), ticks.end());
  const double log_range = std::max(std::log(*max_tick / *min_tick), 1e-9);
  const auto format_x = [&, origin = *min_tick](double value) {
    return format_fixed(left + 12 + (right - left - 24) * std::log(value / origin) / log_range, 1);
  };
  const auto format_y = [&](double value) {
    return format_fixed(bottom - (bottom - top) * (value - min_y) / (max_y - min_y), 1);
  };
  const auto render_horizontal_line = [&](double value, const char* style) {
    return format_text("<path d='M{:g} {}H{:g}' {}/>", left, format_y(value), right, style);
  };

  std::string svg = format_text(
      "<figure><figcaption>{}</figcaption><svg viewBox='0 0 340 228' role='img'>", title);
  for (int step = 0; step <= 4; ++step) {
    const double value = min_y + (max_y - min_y) * step / 4;
    svg += render_horizontal_line(value, "stroke='#e4e4e4'") +
           format_text("<text x='{:g}' y='{}' dy='4' text-anchor='end'>{}</text>", left - 6,
                       format_y(value), format_fixed(value, target ? 2 : 0));
  }
  for (const double tick : ticks) {
    svg +=
        format_text("<text x='{}' y='206' text-anchor='middle'>{:g}</text>", format_x(tick), tick);
  }
  svg += format_text("<text x='189' y='222' text-anchor='middle'>{}</text>", x_label);
  if (target) svg += render_horizontal_line(*target, "stroke='#222' stroke-dasharray='4 3'");
  double legend_x = left;
  for (const auto& [originals, points] : series) {
    const char* colour = colours.at(static_cast<std::size_t>(originals));
    std::string path;
    for (const PlotPoint& point : points) {
      path += format_text("{},{} ", format_x(point.x), format_y(point.y));
      svg += format_text("<circle cx='{}' cy='{}' r='3' fill='{}'/>", format_x(point.x),
                         format_y(point.y), colour);
    }
    svg += format_text(
        "<polyline points='{0}' fill='none' stroke='{1}'/>"
        "<text x='{2:g}' y='12' fill='{1}'>originals {3}</text>",
        path, colour, legend_x, to_string(originals));
    legend_x += 95;
  }
  return svg + "</svg></figure>\n";
}

std::string render_plots(const Sweep& sweep) {
  struct Axis {
    std::string_view name;
    const char* x_label;
    double (*get_x)(const Trial&);
  };
  const std::array<Axis, 3> axes{{
      {"dimension", "index_dim",
       [](const Trial& trial) { return static_cast<double>(trial.index_dim); }},
      {"precision", "bits per rescore dimension",
       [](const Trial& trial) {
         // The enumerators int8, int4 and int2 have the values 0, 1 and 2.
         return static_cast<double>(8 >> static_cast<int>(trial.rescore));
       }},
      {"oversampling", "beam width (ef)",
       [](const Trial& trial) { return static_cast<double>(trial.ef.value_or(1)); }},
  }};
  std::string recall_plots;
  std::string latency_plots;
  for (const Axis& axis : axes) {
    PlotSeries recall_series;
    PlotSeries latency_series;
    for (const Trial& trial : sweep.trials) {
      if (trial.axis != axis.name) continue;
      recall_series[trial.originals].push_back(
          {axis.get_x(trial), trial.evaluation.overall.recall});
      latency_series[trial.originals].push_back({axis.get_x(trial), trial.evaluation.p50_us});
    }
    recall_plots += render_plot(format_text("Recall by {}", axis.name), axis.x_label, recall_series,
                                sweep.target);
    latency_plots += render_plot(format_text("Median query (µs) by {}", axis.name), axis.x_label,
                                 latency_series, std::nullopt);
  }
  return "<div class='plots'>\n" + recall_plots + latency_plots + "</div>\n";
}

std::string render_table(const Sweep& sweep) {
  std::string html =
      "<div "
      "class='table'><table><tr><th>Varies<th>index_dim<th>rescore<th>originals<th>ef<th>Recall"
      "<th>p50 (µs)<th>p99 (µs)<th>Memory<th>Disk\n";
  for (std::size_t i = 0; i < sweep.trials.size(); ++i) {
    const Trial& trial = sweep.trials[i];
    const Evaluation& result = trial.evaluation;
    const char* style = sweep.cheapest == i                    ? "cheapest"
                        : result.overall.recall < sweep.target ? "below-target"
                                                               : "";
    html += format_text(
        "<tr class='{}'><td>{}<td>{}<td>{}<td>{}<td>{}<td>{:.3f}<td>{:.0f}<td>{:.0f}<td>{}<td>{}\n",
        style, trial.axis, trial.index_dim, to_string(trial.rescore), to_string(trial.originals),
        trial.ef ? std::to_string(*trial.ef) : "auto", result.overall.recall, result.p50_us,
        result.p99_us, format_byte_size(trial.footprint.memory_bytes),
        format_byte_size(trial.footprint.disk_bytes));
  }
  return html + "</table></div>\n";
}

std::string render_summary(const Sweep& sweep) {
  if (!sweep.cheapest)
    return format_text("<p><b>No setting that was tried reaches a recall of {:g}.</b>\n",
                       sweep.target);
  const Trial& cheapest_trial = sweep.trials.at(*sweep.cheapest);
  return format_text(
      "<p>The cheapest setting with a recall of {:g} or more is <b>index_dim {}{}, rescore {}, "
      "originals {}</b>. It measured {:.3f}, and would take {} of memory and {} of disk.\n",
      sweep.target, cheapest_trial.index_dim,
      cheapest_trial.index_dim < sweep.dim ? format_text(" ({})", to_string(sweep.reduce)) : "",
      to_string(cheapest_trial.rescore), to_string(cheapest_trial.originals),
      cheapest_trial.evaluation.overall.recall,
      format_byte_size(cheapest_trial.footprint.memory_bytes),
      format_byte_size(cheapest_trial.footprint.disk_bytes));
}

}  // namespace

std::string to_html(const Sweep& sweep) {
  const Evaluation first_evaluation =
      sweep.trials.empty() ? Evaluation{} : sweep.trials[0].evaluation;
  return format_text(
      "{}{}<p>Recall@{} and times are for {} queries on a sample of {} rows of {} dimensions, "
      "against exact search on that sample. The dashed line is the target. "
      "Memory and disk are estimated for all {} rows. With more rows, neighbours are closer "
      "together, so a setting without originals may have a lower recall: pass "
      "<code>min_recall</code> to <code>rebuild</code>.\n{}<h2>Every trial</h2>\n{}</html>\n",
      page_header, render_summary(sweep), first_evaluation.k, first_evaluation.overall.queries,
      sweep.sample_rows, sweep.dim, sweep.rows, render_plots(sweep), render_table(sweep));
}

}  // namespace bitsieve
