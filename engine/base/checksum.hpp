#pragma once

#include "engine/base/bytes.hpp"
#include "wal/checksum.hpp"

namespace bitsieve {

// Every file uses the log's hash functions.
using wal::compute_checksum;
using wal::mix_hash;

}  // namespace bitsieve
