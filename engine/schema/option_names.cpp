#include <array>
#include <utility>

#include "bitsieve/options.hpp"
#include "engine/base/errors.hpp"

namespace bitsieve {
namespace {

constexpr std::array<std::string_view, 3> metric_names{"cosine", "dot", "l2"};
constexpr std::array<std::string_view, 3> rescore_names{"int8", "int4", "int2"};
constexpr std::array<std::string_view, 3> originals_names{"fp32", "fp16", "none"};
constexpr std::array<std::string_view, 2> reduce_names{"pca", "truncate"};
constexpr std::array<std::string_view, 2> durability_names{"full", "process"};

template <typename Enum, std::size_t Size>
Enum parse_enum(const char* parameter_name, std::string_view name,
                const std::array<std::string_view, Size>& names) {
  std::string choices;
  for (std::size_t i = 0; i < Size; ++i) {
    if (name == names[i]) return static_cast<Enum>(i);
    choices += format_text("{}{}", i == 0 ? "" : ", ", names[i]);
  }
  throw_invalid_parameter({parameter_name}, "{} must be one of {}; got \"{}\"", parameter_name,
                          choices, name);
}

}  // namespace

std::string_view to_string(Metric metric) { return metric_names.at(std::to_underlying(metric)); }

std::string_view to_string(Rescore rescore) {
  return rescore_names.at(std::to_underlying(rescore));
}

std::string_view to_string(Originals originals) {
  return originals_names.at(std::to_underlying(originals));
}

std::string_view to_string(Reduce reduce) { return reduce_names.at(std::to_underlying(reduce)); }

Rescore parse_rescore(std::string_view name) {
  return parse_enum<Rescore>("rescore", name, rescore_names);
}

Originals parse_originals(std::string_view name) {
  return parse_enum<Originals>("originals", name, originals_names);
}

Reduce parse_reduce(std::string_view name) {
  return parse_enum<Reduce>("reduce", name, reduce_names);
}

Metric parse_metric(std::string_view name) {
  return parse_enum<Metric>("metric", name, metric_names);
}

Durability parse_durability(std::string_view name) {
  return parse_enum<Durability>("durability", name, durability_names);
}

}  // namespace bitsieve
