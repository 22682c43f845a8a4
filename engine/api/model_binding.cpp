#include "engine/api/model_binding.hpp"

namespace bitsieve {

void ModelBinding::bind(const Settings& settings) {
  const std::lock_guard lock(mutex_);
  model_name_ = settings.model;
  dim_ = settings.dim;
  model_version_ = settings.get_model_version();
}

void ModelBinding::check(const Settings& settings, std::optional<std::uint64_t> expected_model) {
  // A model version is the number of an epoch, so this database has never had a greater one.
  if (expected_model && *expected_model > settings.epoch) {
    throw_invalid_parameter({"expected_model"},
                            "expected_model is {}, but the database has model_version {}",
                            *expected_model, settings.get_model_version());
  }
  if (settings.get_model_version() <= expected_model.value_or(model_version_)) return;
  const std::string model = settings.model ? "\"" + *settings.model + '"' : "an unnamed model";
  if (expected_model) {
    throw_invalid_parameter(
        {"expected_model"},
        "the vectors are of the old model (expected_model {}): a migration to {} was committed",
        *expected_model, model);
  }
  // Vectors of a new dimension cannot come from the old model.
  if (const std::lock_guard lock(mutex_); settings.get_model_version() > model_version_ &&
                                          settings.dim == dim_ &&
                                          (!model_name_ || settings.model != model_name_)) {
    throw_invalid_argument(
        "a migration to {} was committed after this handle was opened, so its vectors may be of "
        "the old model: open the database again to use the new one",
        model);
  }
  bind(settings);
}

}  // namespace bitsieve
