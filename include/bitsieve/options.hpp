#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "bitsieve/export.h"

namespace bitsieve {

/// Selects the score: the cosine similarity, the inner product or the Euclidean distance.
enum class Metric : std::uint8_t { cosine, dot, l2 };

enum class Durability : std::uint8_t {
  full,     ///< A write is synced before it returns.
  process,  ///< A write survives a process crash, but a power failure may lose the latest ones.
};

/// The precision of the rescore vectors, which rerank the candidates found by the 1-bit codes.
enum class Rescore : std::uint8_t { int8, int4, int2 };

/// The precision of the stored original vectors. With `none`, scores and returned vectors are
/// estimated from the rescore vectors.
enum class Originals : std::uint8_t { fp32, fp16, none };

/// The method that reduces vectors to `index_dim` dimensions.
enum class Reduce : std::uint8_t {
  pca,       ///< Projects onto the principal components.
  truncate,  ///< Keeps the first dimensions, for Matryoshka models.
};

BITSIEVE_API std::string_view to_string(Metric metric);
BITSIEVE_API std::string_view to_string(Rescore rescore);
BITSIEVE_API std::string_view to_string(Originals originals);
BITSIEVE_API std::string_view to_string(Reduce reduce);
/// For an unknown `name`, these throw `invalid_argument` with a list of the valid names.
BITSIEVE_API Metric parse_metric(std::string_view name);
BITSIEVE_API Durability parse_durability(std::string_view name);
BITSIEVE_API Rescore parse_rescore(std::string_view name);
BITSIEVE_API Originals parse_originals(std::string_view name);
BITSIEVE_API Reduce parse_reduce(std::string_view name);

inline constexpr std::size_t min_degree = 16;
inline constexpr std::size_t max_degree = 64;

/// The value of `OpenOptions::rescore_memory_bytes` that loads all rescore vectors into memory.
inline constexpr std::size_t whole_tier = ~std::size_t{0};

/// The `std::optional` fields are stored in the database. For an existing database, an unset field
/// takes the stored value, and a different value is an error. The other fields apply only to this
/// handle.
struct OpenOptions {
  /// From 1 to `max_dim`. If unset, opening a missing database throws and creates nothing.
  std::optional<std::size_t> dim{};
  /// Defaults to cosine for a new database.
  std::optional<Metric> metric{};
  /// A read-only handle sees the commits of a concurrent writer, and never modifies the files.
  bool readonly = false;
  Durability durability = Durability::full;
  /// For a new database, `rescore` defaults to int8 and `originals` to fp32.
  std::optional<Rescore> rescore{};
  std::optional<Originals> originals{};
  /// The dimension of the codes and the rescore vectors. A new database truncates to it; `rebuild`
  /// can use PCA instead. Input vectors and queries always have `dim` dimensions.
  std::optional<std::size_t> index_dim{};
  /// The maximum number of graph links per row, from `min_degree` to `max_degree`. By default, as
  /// many as fit in 60 bytes.
  std::optional<std::size_t> degree{};
  /// A free-text name of the embedding model.
  std::optional<std::string> model{};
  /// The number of threads for graph linking and batch searches. 0 means one per usable core.
  std::size_t threads = 0;
  /// A checkpoint starts when the log reaches this size.
  std::size_t write_buffer_bytes = std::size_t{64} << 20;
  /// The memory for rescore vectors. 0 leaves them to the page cache, `whole_tier` loads all of
  /// them, and any other value is a budget for the most frequently read rows.
  std::size_t rescore_memory_bytes = 0;
  /// The size of the cache of search results. Any write clears the cache.
  std::size_t result_cache_bytes = 0;
  /// If this handle creates the database and writes nothing to it, closing removes it again.
  bool remove_if_unused = false;
};

inline constexpr std::size_t max_resume_key_bytes = 256;
inline constexpr std::size_t max_resume_value_bytes = 4096;
inline constexpr std::size_t max_resume_tokens = 4096;

/// A caller's record of a job's progress, such as the offset reached in an input file. Both fields
/// are UTF-8 text, and `key` must not be empty.
struct ResumeToken {
  std::string key{};
  std::string value{};

  bool operator==(const ResumeToken&) const = default;
};

struct WriteOptions {
  /// The `DatabaseSettings::model_version` that the vectors were embedded for. The call throws
  /// `invalid_argument` if a migration has since replaced that model. By default, it is the model
  /// that the handle opened, or that the handle's own migration committed.
  std::optional<std::uint64_t> expected_model{};
  /// Stored atomically with the batch, which may be empty, replacing any token with the same key.
  /// After a crash, a job reads it with `Database::list_resume_tokens` to learn what was committed.
  std::optional<ResumeToken> resume_token{};
};

struct SearchOptions {
  std::size_t k = 10;
  /// A metadata filter as JSON, such as `{"year": {"$gte": 2024}}`. Empty matches every row.
  std::string where{};
  /// The target for the mean recall@k against exact search, in (0, 1].
  double recall = 0.98;
  /// Forces a graph search with this beam width, and overrides `recall`.
  std::optional<std::size_t> ef{};
  /// Returns the exact nearest rows, at the cost of reading every row.
  bool exact = false;
  /// Scans the 1-bit codes even if a graph search would be faster.
  bool scan = false;
  /// A metadata field. Only the best row for each of its values is returned.
  std::optional<std::string> group_by{};
  /// The penalty, from 0 to 1, for a hit's similarity to earlier hits (maximal marginal relevance).
  /// If it is above 0, hits are in selection order, not score order.
  double diversity = 0;
  /// The number of threads for `search_batch`. 0 means `OpenOptions::threads`.
  std::size_t threads = 0;
  /// As in `WriteOptions`, for the query.
  std::optional<std::uint64_t> expected_model{};
};

struct RangeOptions {
  std::string where{};
  /// The maximum number of hits. The best ones are kept.
  std::optional<std::size_t> limit{};
  /// The target for the mean fraction of the rows within the threshold that are returned.
  double recall = 0.98;
  bool exact = false;
  /// As in `WriteOptions`, for the query.
  std::optional<std::uint64_t> expected_model{};
};

}  // namespace bitsieve
