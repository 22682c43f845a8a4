#include <algorithm>
#include <iterator>

#include "engine/query/filter.hpp"
#include "engine/query/filter_json.hpp"

namespace bitsieve {
namespace {

using Kind = Filter::Kind;

const Scalar& get_scalar(const JsonValue& value, const JsonPath& path) {
  if (value.type == JsonType::array || value.type == JsonType::object) {
    path.throw_error("expected a number, string, boolean or null, not an {}{}",
                     value.get_type_name(),
                     value.type == JsonType::array ? "; $in tests for one of several values" : "");
  }
  return value.scalar;
}

template <typename T>
void move_elements(std::vector<T>& source, std::vector<T>& destination) {
  if (destination.empty()) {
    destination = std::move(source);
  } else {
    std::ranges::move(source, std::back_inserter(destination));
  }
}

/// Adds `child` to an `any_of` or `none_of`. A nested `any_of` is flattened, so that a long `$or`
/// is evaluated as one sorted list of terms, as `$in` is.
void add_alternative(Filter child, Filter& parent) {
  if (child.kind != Kind::any_of) return parent.children.push_back(std::move(child));
  move_elements(child.children, parent.children);
  move_elements(child.ranges, parent.ranges);
  move_elements(child.terms, parent.terms);
}

Filter negate_filter(Filter filter) {
  Filter negation{Kind::none_of};
  add_alternative(std::move(filter), negation);
  return negation;
}

/// The conjunction of `operands`. Their negations are combined into one, by De Morgan's law.
Filter intersect_filters(std::vector<Filter> operands) {
  if (operands.size() == 1) return std::move(operands[0]);
  Filter conjunction{Kind::all_of};
  std::optional<Filter> negation;
  for (Filter& operand : operands) {
    if (operand.kind != Kind::none_of) {
      conjunction.children.push_back(std::move(operand));
    } else if (!negation) {
      negation = std::move(operand);
    } else {
      operand.kind = Kind::any_of;
      add_alternative(std::move(operand), *negation);
    }
  }
  if (negation) conjunction.children.push_back(std::move(*negation));
  return conjunction;
}

void sort_terms(Filter& filter) {
  std::ranges::sort(filter.terms);
  filter.terms.erase(std::ranges::unique(filter.terms).begin(), filter.terms.end());
  for (Filter& child : filter.children) sort_terms(child);
}

bool is_bound(std::string_view name) {
  return name == "$gt" || name == "$gte" || name == "$lt" || name == "$lte";
}

void check_bound(const JsonValue& bound, const JsonPath& path) {
  if (bound.type != JsonType::number && bound.type != JsonType::string) {
    path.throw_error("expected a number or a string, not {}", bound.get_type_name());
  }
  const auto* text = std::get_if<std::string_view>(&bound.scalar);
  if (text != nullptr && text->size() > max_ordered_bytes) {
    path.throw_error("a string that bounds a range may have at most {} bytes, got {}",
                     max_ordered_bytes, text->size());
  }
}

/// The terms of `role` that satisfy all of `bounds`, which have one type.
TermRange intersect_bounds(const FieldTerms& field, TermRole role,
                           std::span<const JsonValue* const> bounds) {
  TermRange range = field.make_type_range(role, bounds[0]->scalar);
  for (const JsonValue* bound : bounds) {
    const TermRange equal_range = TermRange::make_single_term(field.make_term(role, bound->scalar));
    if (bound->key.starts_with("$gt")) {
      range.first =
          std::max(range.first, bound->key == "$gt" ? equal_range.last : equal_range.first);
    } else {
      range.last = std::min(range.last, bound->key == "$lt" ? equal_range.first : equal_range.last);
    }
  }
  return range;
}

/// Returns a filter that matches a row if its value, or a single member of its list, satisfies all
/// of `bounds`.
Filter make_range_filter(const FieldTerms& field, std::span<const JsonValue* const> bounds) {
  const JsonValue& first = *bounds[0];
  const auto has_other_type = [&](const JsonValue* bound) { return bound->type != first.type; };
  if (std::ranges::any_of(bounds, has_other_type)) return {Kind::any_of};
  Filter filter{.kind = Kind::any_of,
                .ranges = {intersect_bounds(field, TermRole::member, bounds)}};
  filter.children.push_back(
      {.kind = Kind::between,
       .ranges = {intersect_bounds(field, TermRole::value, bounds),
                  field.make_type_range(TermRole::value, first.scalar),
                  TermRange::make_single_term(field.make_term(TermRole::type, first.scalar))}});
  return filter;
}

void add_equality(const FieldTerms& field, const Scalar& value, Filter& filter) {
  filter.terms.push_back(field.make_term(TermRole::value, value));
  filter.terms.push_back(field.make_term(TermRole::member, value));
}

Filter parse_condition(const FieldTerms& field, const JsonValue& condition, const JsonPath& path);

Filter parse_operator(const FieldTerms& field, std::string_view name, const JsonValue& operand,
                      const JsonPath& path) {
  if (name == "$not") return negate_filter(parse_condition(field, operand, path));
  Filter filter{name == "$ne" || name == "$nin" ? Kind::none_of : Kind::any_of};
  if (name == "$eq" || name == "$ne") {
    add_equality(field, get_scalar(operand, path), filter);
  } else if (name == "$in" || name == "$nin") {
    if (operand.type != JsonType::array) {
      path.throw_error("expected a list, not {}", operand.get_type_name());
    }
    filter.terms.reserve(2 * operand.children.size());
    for (std::size_t index = 0; const JsonValue& value : operand.children) {
      add_equality(field, get_scalar(value, {path, index++}), filter);
    }
  } else if (name == "$contains") {
    filter.terms.push_back(field.make_term(TermRole::member, get_scalar(operand, path)));
  } else if (name == "$exists") {
    if (operand.type != JsonType::boolean) {
      path.throw_error("expected true or false, not {}", operand.get_type_name());
    }
    if (!std::get<bool>(operand.scalar)) filter.kind = Kind::none_of;
    filter.ranges.push_back(field.make_role_range(TermRole::type));
  } else {
    path.throw_error(
        "unknown operator; the operators of a field are $eq, $ne, $gt, $gte, $lt, $lte, $in, $nin, "
        "$exists, $contains and $not");
  }
  return filter;
}

Filter parse_condition(const FieldTerms& field, const JsonValue& condition, const JsonPath& path) {
  if (condition.type != JsonType::object) return parse_operator(field, "$eq", condition, path);
  if (condition.children.empty()) path.throw_error("expected a value or an operator");
  std::vector<Filter> operands;
  std::vector<const JsonValue*> bounds;
  for (const JsonValue& member : condition.children) {
    const JsonPath member_path(path, member.key);
    if (is_bound(member.key)) {
      check_bound(member, member_path);
      bounds.push_back(&member);
    } else {
      operands.push_back(parse_operator(field, member.key, member, member_path));
    }
  }
  if (!bounds.empty()) operands.push_back(make_range_filter(field, bounds));
  return intersect_filters(std::move(operands));
}

Filter parse_filter(const JsonValue& object, const JsonPath& path);

/// `list` is a member named `$and` or `$or`.
Filter parse_filter_list(const JsonValue& list, const JsonPath& path) {
  if (list.type != JsonType::array || list.children.empty()) {
    path.throw_error("expected a list of one or more filters");
  }
  std::vector<Filter> operands;
  operands.reserve(list.children.size());
  for (const JsonValue& element : list.children) {
    operands.push_back(parse_filter(element, {path, operands.size()}));
  }
  if (list.key == "$and") return intersect_filters(std::move(operands));
  Filter disjunction{Kind::any_of};
  for (Filter& operand : operands) add_alternative(std::move(operand), disjunction);
  return disjunction;
}

Filter parse_filter(const JsonValue& object, const JsonPath& path) {
  if (object.type != JsonType::object) {
    path.throw_error("expected an object, not {}", object.get_type_name());
  }
  // A nested empty filter is rejected: within $or it would match every row, which indicates a bug
  // in the caller.
  if (object.children.empty() && !path.is_root()) {
    path.throw_error("expected a filter, not an empty one");
  }
  std::vector<Filter> operands;
  for (const JsonValue& member : object.children) {
    const JsonPath member_path(path, member.key);
    if (member.key == "$and" || member.key == "$or") {
      operands.push_back(parse_filter_list(member, member_path));
    } else if (member.key == "$not") {
      operands.push_back(negate_filter(parse_filter(member, member_path)));
    } else if (member.key.starts_with('$')) {
      member_path.throw_error("unknown operator; expected a field, $and, $or or $not");
    } else {
      operands.push_back(parse_condition(FieldTerms(member.key), member, member_path));
    }
  }
  return intersect_filters(std::move(operands));
}

}  // namespace

Filter Filter::parse(std::string_view json) {
  if (json.empty()) return {};
  Filter filter = parse_filter(FilterJson(json).get_root(), JsonPath());
  sort_terms(filter);
  return filter;
}

}  // namespace bitsieve
