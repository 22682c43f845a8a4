#include "engine/schema/settings.hpp"

#include "engine/base/process.hpp"
#include "engine/base/row_id.hpp"

namespace bitsieve {

void Settings::save(ByteWriter& out) const {
  for (const std::uint64_t number : {database_id, epoch, rebuild_fingerprint, rotation_seed})
    out.write_value(number);
  for (const std::uint64_t size : {dim, index_dim, degree}) out.write_value(size);
  out.write_value(metric);
  out.write_value(reduce);
  out.write_value(rescore);
  out.write_value(originals);
  out.write_value<std::uint8_t>(model ? 1 : 0);
  out.write_array(model.value_or(""));
}

Settings Settings::load(ByteReader& in) {
  Settings settings;
  for (std::uint64_t* number : {&settings.database_id, &settings.epoch,
                                &settings.rebuild_fingerprint, &settings.rotation_seed}) {
    *number = in.read_value<std::uint64_t>();
  }
  for (std::size_t* size : {&settings.dim, &settings.index_dim, &settings.degree}) {
    *size = in.read_value<std::uint64_t>();
  }
  settings.metric = in.read_value<Metric>();
  settings.reduce = in.read_value<Reduce>();
  settings.rescore = in.read_value<Rescore>();
  settings.originals = in.read_value<Originals>();
  in.require(settings.index_dim >= 1 && settings.index_dim <= settings.dim &&
                 settings.dim <= max_dim && settings.metric <= Metric::l2 &&
                 settings.reduce <= Reduce::truncate && settings.rescore <= Rescore::int2 &&
                 settings.originals <= Originals::none && settings.degree <= max_degree &&
                 (settings.degree == 0 || settings.degree >= min_degree),
             "the settings are out of range");
  const bool has_model = in.read_value<std::uint8_t>() != 0;
  const std::string_view model = to_text_view(in.read_byte_array());
  if (has_model) settings.model = model;
  return settings;
}

Settings make_settings(const OpenOptions& options) {
  Settings settings{{.dim = options.dim.value_or(0),
                     .index_dim = options.index_dim.value_or(options.dim.value_or(0)),
                     .metric = options.metric.value_or(Metric::cosine),
                     .rescore = options.rescore.value_or(Rescore::int8),
                     .originals = options.originals.value_or(Originals::fp32)}};
  settings.degree = options.degree.value_or(0);
  settings.model = options.model;
  return settings;
}

Settings make_next_epoch_settings(const Settings& current) {
  Settings next = current;
  next.database_id = generate_random_number();
  ++next.epoch;
  next.rebuild_fingerprint = 0;
  return next;
}

void CommitCounters::save(ByteWriter& out) const {
  out.write_value(id_kind);
  out.write_value(next_id);
  out.write_value(row_id_limit);
  out.write_value(change_count);
}

CommitCounters CommitCounters::load(ByteReader& in) {
  const CommitCounters counters{in.read_value<IdKind>(), in.read_value<std::uint64_t>(),
                                in.read_value<std::uint64_t>(), in.read_value<std::uint64_t>()};
  in.require(counters.id_kind <= IdKind::string && counters.row_id_limit <= max_row_ids,
             "the commit counters are out of range");
  return counters;
}

}  // namespace bitsieve
