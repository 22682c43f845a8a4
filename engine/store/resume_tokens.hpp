#pragma once

#include <map>
#include <optional>
#include <string>

#include "engine/base/bytes.hpp"

namespace bitsieve {

/// Maps each resume token's key to its value.
using ResumeTokens = std::map<std::string, std::string>;

/// Maps a key to its new value, or to nothing if the token is removed.
using TokenChanges = std::map<std::string, std::optional<std::string>>;

void apply_token_changes(const TokenChanges& changes, ResumeTokens& tokens);

/// Returns the smallest set of changes that turns `before` into `after`.
TokenChanges compute_token_changes(const ResumeTokens& before, const ResumeTokens& after);

void write_token_changes(const TokenChanges& changes, ByteWriter& out);
TokenChanges read_token_changes(ByteReader& in);

}  // namespace bitsieve
