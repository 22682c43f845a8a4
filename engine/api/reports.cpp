#include "bitsieve/reports.hpp"

#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "bitsieve/hits.hpp"
#include "bitsieve/rebuild.hpp"

namespace bitsieve {
namespace {

using Json = nlohmann::ordered_json;

template <typename T>
Json to_value_or_null(const std::optional<T>& value) {
  return value ? Json(*value) : nullptr;
}

Json to_json_object(const StageStats& stage) {
  return {{"rows", stage.rows}, {"time_us", stage.time_us}};
}

Json to_json_object(const TierBytes& bytes) {
  return {{"codes", bytes.codes},     {"links", bytes.links},
          {"rescore", bytes.rescore}, {"originals", bytes.originals},
          {"text", bytes.text},       {"metadata_index", bytes.metadata_index}};
}

Json to_json_object(const QueryStats& stats) {
  return {{"count", stats.count},
          {"p50_us", stats.p50_us},
          {"p95_us", stats.p95_us},
          {"p99_us", stats.p99_us},
          {"major_faults", stats.major_faults},
          {"minor_faults", stats.minor_faults},
          {"promoted_share", stats.promoted_share}};
}

Json to_json_object(const CalibrationStats& stats) {
  Json points = Json::array();
  for (const RecallPoint& point : stats.points) {
    points.push_back(
        {{"k", point.k}, {"ef", point.ef}, {"recall", std::round(point.recall * 1e4) / 1e4}});
  }
  return {{"rows", stats.rows}, {"tuned_queries", stats.tuned_queries}, {"points", points}};
}

Json to_json_object(const StageMeans& means) {
  return {{"codes", means.codes}, {"rescore", means.rescore}, {"originals", means.originals}};
}

Json to_json_object(const Quality& quality) {
  return {{"queries", quality.queries},
          {"recall", quality.recall},
          {"ndcg", to_value_or_null(quality.ndcg)},
          {"exact_ndcg", to_value_or_null(quality.exact_ndcg)},
          {"ndcg_kept", to_value_or_null(quality.ndcg_kept)}};
}

Json to_json_object(const Evaluation& evaluation) {
  Json groups = Json::object();
  for (const auto& [label, quality] : evaluation.groups) groups[label] = to_json_object(quality);
  Json object{{"k", evaluation.k}};
  object.update(to_json_object(evaluation.overall));
  object.update({{"p50_us", evaluation.p50_us},
                 {"p95_us", evaluation.p95_us},
                 {"p99_us", evaluation.p99_us},
                 {"reads", to_json_object(evaluation.reads)},
                 {"recall_after", to_json_object(evaluation.recall_after)},
                 {"groups", groups},
                 {"truth_was_cached", evaluation.truth_was_cached}});
  return object;
}

Json to_json_object(const TierFootprint& tier) {
  return {{"memory_bytes", tier.memory_bytes},
          {"disk_bytes", tier.disk_bytes},
          {"reads", std::round(tier.reads)}};
}

Json to_json_object(const Footprint& footprint) {
  return {{"rows", footprint.rows},
          {"memory_bytes", footprint.memory_bytes},
          {"disk_bytes", footprint.disk_bytes},
          {"graph", to_json_object(footprint.graph)},
          {"rescore", to_json_object(footprint.rescore)},
          {"originals", to_json_object(footprint.originals)},
          {"other", to_json_object(footprint.other)},
          {"fits", to_value_or_null(footprint.fits)},
          {"most_rows", to_value_or_null(footprint.most_rows)}};
}

Json to_json_object(const Trial& trial) {
  return {{"axis", trial.axis},
          {"index_dim", trial.index_dim},
          {"rescore", to_string(trial.rescore)},
          {"originals", to_string(trial.originals)},
          {"ef", to_value_or_null(trial.ef)},
          {"evaluation", to_json_object(trial.evaluation)},
          {"footprint", to_json_object(trial.footprint)}};
}

Json to_json_object(const Unfinished& unfinished) {
  return {{"kind", unfinished.is_migration ? "migration" : "rebuild"},
          {"dim", unfinished.dim},
          {"metric", to_string(unfinished.metric)},
          {"model", to_value_or_null(unfinished.model)},
          {"disk_bytes", unfinished.disk_bytes}};
}

/// The fields that `DatabaseSettings` and `Stats` share.
template <typename Report>
Json convert_settings(const Report& report) {
  const std::array<Json, 3> id_kinds{nullptr, "integer", "string"};
  return {{"dim", report.dim},
          {"metric", to_string(report.metric)},
          {"index_dim", report.index_dim},
          {"reduce", report.reduce ? Json(to_string(*report.reduce)) : nullptr},
          {"rescore", to_string(report.rescore)},
          {"originals", to_string(report.originals)},
          {"degree", to_value_or_null(report.degree)},
          {"model", to_value_or_null(report.model)},
          {"id_kind", id_kinds.at(static_cast<std::size_t>(report.id_kind))},
          {"next_id", to_value_or_null(report.next_id)}};
}

template <typename Report>
Json to_object_or_null(const std::optional<Report>& report) {
  return report ? to_json_object(*report) : nullptr;
}

/// Serializes `object`, replacing invalid UTF-8, which a path or a label may contain.
std::string serialize_lossy(const Json& object) {
  return object.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

std::string to_json(const Evaluation& evaluation) {
  return serialize_lossy(to_json_object(evaluation));
}

std::string to_json(const Footprint& footprint) { return to_json_object(footprint).dump(); }

std::string to_json(const Sweep& sweep) {
  Json trials = Json::array();
  for (const Trial& trial : sweep.trials) trials.push_back(to_json_object(trial));
  const Json object{
      {"rows", sweep.rows},
      {"sample_rows", sweep.sample_rows},
      {"dim", sweep.dim},
      {"target", sweep.target},
      {"reduce", to_string(sweep.reduce)},
      {"cheapest", sweep.cheapest ? trials.at(*sweep.cheapest) : nullptr},
      {"trials", trials},
  };
  return object.dump();
}

std::string to_json(const RebuildReport& report) {
  const Json object{
      {"rows", report.rows},
      {"index_dim", report.index_dim},
      {"rescore", to_string(report.rescore)},
      {"originals", to_string(report.originals)},
      {"dry_run", report.dry_run},
      {"kept_graph", report.kept_graph},
      {"resumed_rows", report.resumed_rows},
      {"elapsed_s", report.elapsed_s},
      {"memory_bytes", report.memory_bytes},
      {"disk_bytes", report.disk_bytes},
      {"evaluation", to_object_or_null(report.evaluation)},
      {"baseline", to_object_or_null(report.baseline)},
  };
  return object.dump();
}

std::string to_json(const CalibrationStats& stats) { return to_json_object(stats).dump(); }

std::string to_json(const DatabaseSettings& settings) {
  Json object = convert_settings(settings);
  object["model_version"] = settings.model_version;
  return object.dump();
}

std::string to_json(const Stats& stats) {
  Json object{{"rows", stats.rows}};
  object.update(convert_settings(stats));
  object.update({
      {"unlinked_rows", stats.unlinked_rows},
      {"slots", stats.slots},
      {"centroids", stats.centroids},
      {"segments", stats.segments},
      {"memory_bytes", stats.memory_bytes},
      {"disk_bytes", stats.disk_bytes},
      {"kernels", stats.kernels},
      {"tier_bytes", to_json_object(stats.tier_bytes)},
      {"queries", to_json_object(stats.queries)},
      {"calibration", to_json_object(stats.calibration)},
      {"unfinished", to_object_or_null(stats.unfinished)},
      {"background_error", to_value_or_null(stats.background_error)},
  });
  return serialize_lossy(object);
}

std::string to_json(const std::vector<ResumeToken>& tokens) {
  Json object = Json::object();
  for (const auto& [key, value] : tokens) object[key] = value;
  return serialize_lossy(object);
}

std::string to_json(const SearchStats& stats) {
  const Json object{
      {"plan", to_string(stats.plan)},
      {"ef", stats.ef},
      {"filter", to_json_object(stats.filter)},
      {"codes", to_json_object(stats.codes)},
      {"rescore", to_json_object(stats.rescore)},
      {"originals", to_json_object(stats.originals)},
      {"promoted", stats.promoted},
  };
  return object.dump();
}

std::string to_json(const VerifyReport& report) {
  const Json object{
      {"files", report.files},
      {"rows", report.rows},
      {"unreachable_rows", report.unreachable_rows},
  };
  return object.dump();
}

std::string to_json(const RepairReport& report) {
  Json lost_ids = Json::array();
  for (const Id& id : report.lost_ids)
    std::visit([&](const auto& value) { lost_ids.push_back(value); }, id);
  const Json object{
      {"rows_saved", report.rows_saved}, {"lost_ids", lost_ids}, {"problems", report.problems}};
  return serialize_lossy(object);
}

}  // namespace bitsieve
