#include "engine/query/filter.hpp"

namespace bitsieve {
namespace {

void mark_union(const Filter& filter, const TermIndex& index, PositionBits& bits) {
  if (!filter.terms.empty()) index.mark_terms(filter.terms, bits);
  for (const TermRange& range : filter.ranges) index.mark_range(range, bits);
  for (const Filter& child : filter.children) child.mark_matches(index, bits);
}

void mark_intersection(const Filter& filter, const TermIndex& index, PositionBits& bits) {
  PositionBits intersection(bits.size(), ~std::uint64_t{0});
  PositionBits child_bits;
  for (const Filter& child : filter.children) {
    child_bits.assign(bits.size(), 0);
    child.mark_matches(index, child_bits);
    std::uint64_t nonzero_bits = 0;
    for (std::size_t i = 0; i < intersection.size(); ++i)
      nonzero_bits |= intersection[i] &= child_bits[i];
    if (nonzero_bits == 0) return;
  }
  for (std::size_t i = 0; i < bits.size(); ++i) bits[i] |= intersection[i];
}

// A wide range is evaluated as its complement: the rows that have a value of its type, minus the
// rows outside the range.
void mark_between(const Filter& filter, const TermIndex& index, PositionBits& bits) {
  const TermRange& requested_range = filter.ranges[0];
  const TermRange& type_range = filter.ranges[1];
  if (2 * index.estimate_cost(requested_range) <= index.estimate_cost(type_range))
    return index.mark_range(requested_range, bits);
  PositionBits type_bits(bits.size());
  PositionBits outside_bits(bits.size());
  index.mark_range(filter.ranges[2], type_bits);
  index.mark_range({type_range.first, requested_range.first}, outside_bits);
  index.mark_range({requested_range.last, type_range.last}, outside_bits);
  for (std::size_t i = 0; i < bits.size(); ++i) bits[i] |= type_bits[i] & ~outside_bits[i];
}

}  // namespace

void Filter::mark_matches(const TermIndex& index, PositionBits& bits) const {
  switch (kind) {
    case Kind::all_of:
      return mark_intersection(*this, index, bits);
    case Kind::any_of:
      return mark_union(*this, index, bits);
    case Kind::between:
      return mark_between(*this, index, bits);
    case Kind::none_of:
      break;
  }
  PositionBits union_bits(bits.size());
  mark_union(*this, index, union_bits);
  for (std::size_t i = 0; i < bits.size(); ++i) bits[i] |= ~union_bits[i];
}

}  // namespace bitsieve
