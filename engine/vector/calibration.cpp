#include "engine/vector/calibration.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace bitsieve {
namespace {

/// Above this staleness, the curves no longer describe the data and are ignored.
constexpr double max_usable_staleness = 4;
/// An upper bound on the exponent with which the `ef` for a given recall grows with the row count.
constexpr double ef_growth_exponent = 0.4;
/// A measured recall must reach the target, and must be within `recall_tolerance` of it after
/// subtracting `recall_standard_errors` standard errors.
constexpr double recall_tolerance = 0.01;
constexpr double recall_standard_errors = 2;

/// Interpolates geometrically from `low` (`fraction` 0) to `high` (`fraction` 1).
Calibration::SearchParameters interpolate_parameters(Calibration::SearchParameters low,
                                                     Calibration::SearchParameters high,
                                                     double fraction) {
  return {low.ef * std::pow(high.ef / low.ef, fraction),
          low.cost * std::pow(high.cost / low.cost, fraction)};
}

/// Returns the parameters at which `curve` first reaches `recall`, or `nullopt` if it never does.
std::optional<Calibration::SearchParameters> find_on_curve(const Calibration::Curve& curve,
                                                           double recall) {
  const auto compute_recall_deficit = [recall](const Calibration::Point& point) {
    return recall - point.recall +
           std::max(0.0, recall_standard_errors * point.standard_error - recall_tolerance);
  };
  for (std::size_t i = 0; i < curve.points.size(); ++i) {
    const auto& point = curve.points[i];
    if (compute_recall_deficit(point) > 0) continue;
    if (i == 0) return Calibration::SearchParameters{point.ef, point.cost};
    const auto& previous_point = curve.points[i - 1];
    return interpolate_parameters(
        {previous_point.ef, previous_point.cost}, {point.ef, point.cost},
        compute_recall_deficit(previous_point) /
            (compute_recall_deficit(previous_point) - compute_recall_deficit(point)));
  }
  return std::nullopt;
}

}  // namespace

void TuningQueries::save(ByteWriter& out) const {
  out.write_value(k);
  out.write_array(queries);
}

TuningQueries TuningQueries::load(ByteReader in, std::size_t dim) {
  TuningQueries tuning{in.read_value<std::uint64_t>(), in.read_array<float>()};
  in.require(tuning.k > 0 && !tuning.queries.empty() && tuning.queries.size() % dim == 0,
             "the queries are malformed");
  return tuning;
}

double Calibration::compute_staleness(const RowTable& table) const {
  if (curves.empty()) return std::numeric_limits<double>::infinity();
  const std::uint64_t new_change_count =
      table.counters.change_count - std::min(change_count, table.counters.change_count);
  return static_cast<double>(new_change_count) / static_cast<double>(row_count);
}

std::optional<Calibration::SearchParameters> Calibration::find_search_parameters(
    std::size_t k, double recall, const RowTable& table) const {
  // A sample of queries cannot establish a recall this close to 1.
  if (recall > 0.999 || compute_staleness(table) > max_usable_staleness) return std::nullopt;
  const auto upper_curve = std::find_if(curves.begin(), curves.end() - 1,
                                        [k](const Curve& curve) { return curve.k >= k; });
  auto parameters = find_on_curve(*upper_curve, recall);
  if (!parameters) return std::nullopt;
  const auto compute_ratio = [](std::size_t a, std::size_t b) {
    return static_cast<double>(a) / static_cast<double>(b);
  };
  double factor = std::pow(1 + compute_staleness(table), ef_growth_exponent);
  if (k > upper_curve->k) {
    factor *= compute_ratio(k, upper_curve->k);
  } else if (k < upper_curve->k && upper_curve != curves.begin()) {
    const Curve& lower_curve = *(upper_curve - 1);
    const auto lower_parameters = find_on_curve(lower_curve, recall);
    if (!lower_parameters) return std::nullopt;
    parameters = interpolate_parameters(*lower_parameters, *parameters,
                                        std::log(compute_ratio(k, lower_curve.k)) /
                                            std::log(compute_ratio(upper_curve->k, lower_curve.k)));
  }
  return SearchParameters{parameters->ef * factor, parameters->cost * factor};
}

void Calibration::save(ByteWriter& out) const {
  if (curves.empty()) return;
  out.write_value(row_count);
  out.write_value(change_count);
  out.write_value(max_distortion);
  out.write_value<std::uint64_t>(curves.size());
  for (const Curve& curve : curves) {
    out.write_value(curve.k);
    out.write_array(curve.points);
  }
  out.write_value(ordered_fraction);
}

Calibration Calibration::load(ByteReader in) {
  if (in.get_remaining_bytes().empty()) return {};
  Calibration calibration{in.read_value<std::uint64_t>(), in.read_value<std::uint64_t>(), {}};
  calibration.max_distortion = in.read_value<float>();
  in.require(calibration.max_distortion > 1e-6F, "the calibration is out of range");
  std::uint64_t last_k = 0;
  for (auto count = in.read_value<std::uint64_t>(); count > 0; --count) {
    const Curve& curve = calibration.curves.emplace_back(
        Curve{in.read_value<std::uint64_t>(), in.read_array<Point>()});
    const auto is_valid = [](const Point& point) {
      return point.ef >= 1 && point.ef < 1e9 && point.cost > 0 && point.cost < 1e15 &&
             point.recall >= 0 && point.recall <= 1 && point.standard_error >= 0 &&
             point.standard_error <= 1;
    };
    in.require(calibration.row_count > 0 && curve.k > std::exchange(last_k, curve.k) &&
                   std::all_of(curve.points.begin(), curve.points.end(), is_valid),
               "the calibration is out of range");
  }
  // Format 1 ends here.
  if (!in.get_remaining_bytes().empty()) calibration.ordered_fraction = in.read_value<float>();
  return calibration;
}

}  // namespace bitsieve
