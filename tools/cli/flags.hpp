#pragma once

#include <CLI/CLI.hpp>
#include <format>
#include <span>

#include "input/text.hpp"
#include "quantities.hpp"

namespace bitsieve::cli {

/// Adds typed flags to a subcommand. It parses numbers itself, because CLI11 reads "010" as octal.
class Flags {
 public:
  explicit Flags(CLI::App& subcommand, std::string group = "Options")
      : subcommand_(subcommand), group_(std::move(group)) {}

  /// Returns a `Flags` whose flags --help lists under the heading `group`.
  Flags with_group(const char* group) const { return Flags(subcommand_, group); }
  CLI::App& get_subcommand() const { return subcommand_; }

  CLI::Option* add_flag(const char* name, bool& target, const char* help) const {
    return subcommand_.add_flag(name, target, help)->group(group_);
  }

  /// The value must not be empty, so that an unset shell variable cannot disable a filter.
  CLI::Option* add_text(const char* name, std::string& target, const char* type_name,
                        const char* help) const {
    return add_parsed(name, type_name, "nonempty", help,
                      [&target](const std::string& text) { return !(target = text).empty(); });
  }

  CLI::Option* add_list(const char* name, std::vector<std::string>& target,
                        const char* help) const {
    return subcommand_.add_option(name, target, help)
        ->delimiter(',')
        ->allow_extra_args(false)
        ->type_name("NAME,NAME")
        ->group(group_);
  }

  template <typename Target>
  CLI::Option* add_count(const char* name, Target& target, const char* help,
                         std::size_t min_value = 1,
                         std::size_t max_value = std::size_t{1} << 40) const {
    const std::string expected =
        std::format("an integer from {} to {}", min_value, format_count(max_value));
    return add_parsed(name, "N", expected, help,
                      [&target, min_value, max_value](const std::string& text) {
                        const auto count = parse_count(text);
                        target = count.value_or(0);
                        return count && *count >= min_value && *count <= max_value;
                      });
  }

  template <typename Target>
  CLI::Option* add_size(const char* name, Target& target, const char* help) const {
    return add_parsed(name, "SIZE", "a size such as 8GiB", help,
                      [&target](const std::string& text) {
                        const auto bytes = parse_bytes(text);
                        target = bytes.value_or(0);
                        return bytes.has_value();
                      });
  }

  template <typename Target>
  CLI::Option* add_number(const char* name, Target& target, const char* help, const char* expected,
                          bool (*is_valid)(double)) const {
    return add_parsed(name, "X", expected, help, [&target, is_valid](const std::string& text) {
      const auto number = parse_number(text);
      target = number.value_or(0);
      return number && is_valid(*number);
    });
  }

  template <typename Target>
  CLI::Option* add_fraction(const char* name, Target& target, const char* help) const {
    return add_number(name, target, help, "above 0 and at most 1",
                      [](double value) { return value > 0 && value <= 1; });
  }

  /// `convert` maps an element of `names` to the value of `target`.
  template <typename Target, typename Convert>
  CLI::Option* add_choice(const char* name, Target& target, const std::vector<std::string>& names,
                          Convert convert, const char* help) const {
    const std::string joined_names = CLI::detail::join(names, "|");
    return add_parsed(name, joined_names, "one of " + joined_names, help,
                      [&target, names, convert](const std::string& text) {
                        const bool is_known =
                            std::count(names.begin(), names.end(), to_lowercase(text)) > 0;
                        if (is_known) target = convert(to_lowercase(text));
                        return is_known;
                      });
  }

  /// `names` are the names of the values of `Enum`, in order.
  template <typename Enum>
  CLI::Option* add_choice(const char* name, std::optional<Enum>& target,
                          std::span<const std::string_view> names, const char* help) const {
    const auto convert = [names](const std::string& text) {
      return static_cast<Enum>(std::find(names.begin(), names.end(), text) - names.begin());
    };
    return add_choice(name, target, {names.begin(), names.end()}, convert, help);
  }

  /// `store_value` returns false for an invalid value. The error then says that it must be
  /// `expected`.
  CLI::Option* add_parsed(const char* name, const std::string& type_name,
                          const std::string& expected, const char* help,
                          const std::function<bool(const std::string&)>& store_value) const {
    const auto parse_value = [name, expected, store_value](const std::string& text) {
      if (!store_value(text))
        throw CLI::ValidationError(
            std::format("{} must be {}, got {}", name, expected, quote_excerpt(text)));
    };
    return subcommand_.add_option_function<std::string>(name, parse_value, help)
        ->type_name(type_name)
        ->group(group_);
  }

 private:
  CLI::App& subcommand_;
  std::string group_;
};

}  // namespace bitsieve::cli
