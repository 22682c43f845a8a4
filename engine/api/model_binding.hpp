#pragma once

#include <atomic>
#include <optional>

#include "engine/base/ranked_mutex.hpp"
#include "engine/schema/settings.hpp"

namespace bitsieve {

/// The embedding model that a handle's caller is assumed to use. Thread-safe.
class ModelBinding {
 public:
  /// Assumes the model of `settings` from now on.
  void bind(const Settings& settings);

  /// Throws `invalid_argument` if the caller's vectors, which have `settings.dim` dimensions, may
  /// come from a model that a migration has replaced. `expected_model` overrides the binding.
  void check(const Settings& settings, std::optional<std::uint64_t> expected_model);

 private:
  LeafMutex mutex_;
  /// `model_version_` is written with `mutex_` held, and read without it.
  std::atomic<std::uint64_t> model_version_{0};
  std::size_t dim_ = 0;
  std::optional<std::string> model_name_;
};

}  // namespace bitsieve
