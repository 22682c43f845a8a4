#pragma once

#include "bitsieve/sizing.hpp"
#include "engine/store/row_table.hpp"

namespace bitsieve {

/// Estimates the memory and disk usage of the rows of `source`, including their text, under the
/// settings `target`.
Footprint estimate_footprint(const RowTable& source, const Settings& target);

}  // namespace bitsieve
