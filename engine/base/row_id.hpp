#pragma once

#include "engine/base/index_set.hpp"

namespace bitsieve {

/// The internal number of a row. Row ids are dense, and the row id of a deleted row is reused.
enum class RowId : std::uint32_t {};

inline constexpr RowId invalid_row_id{0xffffffff};
inline constexpr std::size_t max_row_ids = 0xffffffff;

constexpr std::size_t to_index(RowId row_id) { return std::to_underlying(row_id); }
constexpr RowId to_row_id(std::size_t index) { return static_cast<RowId>(index); }

using RowIdSet = IndexSet<RowId>;

}  // namespace bitsieve
