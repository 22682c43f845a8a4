/// The C ABI, for C99 or later. Each function wraps the call of the same name in the C++ headers,
/// which state its contract.
///
/// - A call that can fail returns a status. On failure, its outputs are null or zero.
/// - Arguments are borrowed only until the call returns.
/// - An options struct starts with `struct_size`, which must be its `sizeof`. Every other field
///   takes its default when it is zero or null, and so does a null struct.
/// - Filters and metadata are JSON text. A null `where` matches every row.
/// - A report is JSON text to release with `bitsieve_free`. Pass null to omit it.
/// - Every function that frees or closes an object accepts null.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "bitsieve/export.h"

#ifdef __cplusplus
extern "C" {
#endif

// Errors

typedef enum bitsieve_status {
  BITSIEVE_OK = 0,
  BITSIEVE_INVALID_ARGUMENT = 1,
  BITSIEVE_NOT_FOUND = 2,
  BITSIEVE_LOCKED = 3,
  BITSIEVE_CORRUPTION = 4,
  /// Also returned if memory cannot be allocated or a thread cannot be started.
  BITSIEVE_IO_ERROR = 5,
  BITSIEVE_UNSUPPORTED_VERSION = 6,
  BITSIEVE_CANCELLED = 7,
  BITSIEVE_STALE_HANDLE = 8,
  BITSIEVE_INTERNAL_ERROR = 9
} bitsieve_status;

/// Returns the message of this thread's last error, or "" if there was none. The string is valid
/// until the thread's next error.
BITSIEVE_API const char* bitsieve_last_error(void);
/// Returns the zero-based index of the batch row that caused the last error, or -1.
BITSIEVE_API int64_t bitsieve_last_error_row(void);
/// Returns the last error's message without the "row N: " prefix.
BITSIEVE_API const char* bitsieve_last_error_reason(void);
/// Returns the name at `index` among the option fields that the last error's message mentions, or
/// null if `index` is out of range.
BITSIEVE_API const char* bitsieve_last_error_parameter(size_t index);

/// Returns the version of the loaded library, such as "0.1.0".
BITSIEVE_API const char* bitsieve_version(void);
BITSIEVE_API void bitsieve_free(char* report);

// Values

/// UTF-8 text that need not be null-terminated and may contain null bytes. Null `data` means an
/// absent value, which differs from an empty string.
typedef struct bitsieve_text {
  const char* data;
  size_t size;
} bitsieve_text;

/// Returns a view of the null-terminated `string`, or an absent value if `string` is null.
BITSIEVE_API bitsieve_text bitsieve_text_of(const char* string);

/// The id is `string` if `string.data` is not null, and otherwise `integer`.
typedef struct bitsieve_id {
  int64_t integer;
  bitsieve_text string;
} bitsieve_id;

/// `count * dim` floats in row-major order.
typedef struct bitsieve_vectors {
  const float* data;
  size_t count;
  size_t dim;
} bitsieve_vectors;

// Opening

/// A thread-safe database handle.
typedef struct bitsieve_database bitsieve_database;

#define BITSIEVE_WHOLE_TIER SIZE_MAX

typedef struct bitsieve_open_options {
  size_t struct_size;
  size_t dim;
  const char* metric;  ///< "cosine", "dot" or "l2".
  bool readonly;
  const char* durability;  ///< "full" or "process".
  const char* rescore;     ///< "int8", "int4" or "int2".
  const char* originals;   ///< "fp32", "fp16" or "none".
  size_t index_dim;
  size_t degree;
  const char* model;
  size_t threads;
  size_t write_buffer_bytes;
  size_t rescore_memory_bytes;  ///< A budget in bytes, or BITSIEVE_WHOLE_TIER.
  size_t result_cache_bytes;
  size_t remove_if_unused;  ///< Nonzero for true. It is not a `bool`, to avoid trailing padding.
} bitsieve_open_options;

BITSIEVE_API bitsieve_status bitsieve_open(const char* path, const bitsieve_open_options* options,
                                           bitsieve_database** db);
BITSIEVE_API bitsieve_status bitsieve_read_settings(const char* path, char** report);
/// Closes and frees `db`, even if it returns an error. No other thread may still be using `db`.
BITSIEVE_API bitsieve_status bitsieve_close(bitsieve_database* db);

// Writing

/// Owns a list of rows and all the memory that they point to. It may outlive its database.
typedef struct bitsieve_rows bitsieve_rows;

/// Each array has `vectors.count` entries.
typedef struct bitsieve_batch {
  size_t struct_size;
  const bitsieve_id* ids;
  bitsieve_vectors vectors;
  const bitsieve_text* documents;  ///< Optional.
  const bitsieve_text* metadata;   ///< Optional.
  bitsieve_vectors next_vectors;   ///< Optional, during a migration.
  const uint64_t* expected_model;  ///< Optional: the `model_version` of `bitsieve_get_settings`.
  const char* resume_key;          ///< Optional: the key of a resume token to store with the batch.
  const char* resume_value;
} bitsieve_batch;

BITSIEVE_API bitsieve_status bitsieve_upsert(bitsieve_database* db, const bitsieve_batch* batch);
/// `batch->ids` must be null. `rows` receives one row for each vector, with only its `id`.
BITSIEVE_API bitsieve_status bitsieve_insert_rows(bitsieve_database* db,
                                                  const bitsieve_batch* batch,
                                                  bitsieve_rows** rows);
BITSIEVE_API bitsieve_status bitsieve_validate_batch(const bitsieve_database* db,
                                                     const bitsieve_batch* batch);
/// The report is a JSON object from each token's key to its value.
BITSIEVE_API bitsieve_status bitsieve_list_resume_tokens(const bitsieve_database* db,
                                                         char** report);
BITSIEVE_API bitsieve_status bitsieve_remove_resume_token(bitsieve_database* db, const char* key);
/// `deleted` receives the number of deleted rows, and may be null.
BITSIEVE_API bitsieve_status bitsieve_delete(bitsieve_database* db, const bitsieve_id* ids,
                                             size_t count, size_t* deleted);
BITSIEVE_API bitsieve_status bitsieve_delete_where(bitsieve_database* db, const char* where,
                                                   size_t* deleted);

// Reading

typedef struct bitsieve_row {
  bitsieve_id id;
  /// Null for an id that `bitsieve_get` did not find, and for a pending row.
  const float* vector;
  size_t dim;
  bitsieve_text document;
  bitsieve_text metadata;
  /// Set only for a pending row of a migration. See `Pending::versions`.
  uint64_t version;
} bitsieve_row;

BITSIEVE_API size_t bitsieve_rows_size(const bitsieve_rows* rows);
BITSIEVE_API const bitsieve_row* bitsieve_rows_data(const bitsieve_rows* rows);
BITSIEVE_API void bitsieve_rows_free(bitsieve_rows* rows);

/// `rows` receives one row for each id, in the order of `ids`.
BITSIEVE_API bitsieve_status bitsieve_get(const bitsieve_database* db, const bitsieve_id* ids,
                                          size_t count, bitsieve_rows** rows);
BITSIEVE_API bitsieve_status bitsieve_contains(const bitsieve_database* db, bitsieve_id id,
                                               bool* found);
BITSIEVE_API bitsieve_status bitsieve_count(const bitsieve_database* db, const char* where,
                                            size_t* count);
BITSIEVE_API bitsieve_status bitsieve_dim(const bitsieve_database* db, size_t* dim);

/// A cursor over the rows of `bitsieve_scan`. It is not thread-safe.
typedef struct bitsieve_cursor bitsieve_cursor;

BITSIEVE_API bitsieve_status bitsieve_scan(const bitsieve_database* db, const char* where,
                                           bitsieve_cursor** cursor);
/// `rows` receives up to `count` rows, and is empty once the cursor is exhausted.
BITSIEVE_API bitsieve_status bitsieve_cursor_next(bitsieve_cursor* cursor, size_t count,
                                                  bitsieve_rows** rows);
BITSIEVE_API void bitsieve_cursor_free(bitsieve_cursor* cursor);

// Searching

typedef struct bitsieve_hit {
  bitsieve_id id;
  double score;
} bitsieve_hit;

/// Owns one query's hits, best first, and their text. It may outlive its database.
typedef struct bitsieve_hits bitsieve_hits;

BITSIEVE_API size_t bitsieve_hits_size(const bitsieve_hits* hits);
BITSIEVE_API const bitsieve_hit* bitsieve_hits_data(const bitsieve_hits* hits);
BITSIEVE_API bitsieve_status bitsieve_hits_document(const bitsieve_hits* hits, size_t rank,
                                                    bitsieve_text* document);
BITSIEVE_API bitsieve_status bitsieve_hits_metadata(const bitsieve_hits* hits, size_t rank,
                                                    bitsieve_text* metadata);
/// `key` receives opaque bytes, or an absent value. The bytes are valid until `hits` is freed.
BITSIEVE_API bitsieve_status bitsieve_hits_get_group_key(bitsieve_hits* hits, size_t rank,
                                                         bitsieve_text* key);
BITSIEVE_API bitsieve_status bitsieve_hits_stats(const bitsieve_hits* hits, char** report);
BITSIEVE_API void bitsieve_hits_free(bitsieve_hits* hits);

typedef struct bitsieve_search_options {
  size_t struct_size;
  size_t k;  ///< 10 by default.
  const char* where;
  double recall;  ///< 0.98 by default.
  size_t ef;
  bool exact;
  bool scan;
  const char* group_by;
  double diversity;
  size_t threads;
  const uint64_t* expected_model;  ///< As in `bitsieve_batch`.
} bitsieve_search_options;

typedef struct bitsieve_range_options {
  size_t struct_size;
  const char* where;
  size_t limit;
  bool exact;
  double recall;
  const uint64_t* expected_model;  ///< As in `bitsieve_batch`.
} bitsieve_range_options;

BITSIEVE_API bitsieve_status bitsieve_search(const bitsieve_database* db, const float* query,
                                             size_t dim, const bitsieve_search_options* options,
                                             bitsieve_hits** hits);
/// `hits` must be an array of `queries.count` pointers, which receive the results.
BITSIEVE_API bitsieve_status bitsieve_search_batch(const bitsieve_database* db,
                                                   bitsieve_vectors queries,
                                                   const bitsieve_search_options* options,
                                                   bitsieve_hits** hits);
BITSIEVE_API bitsieve_status bitsieve_search_range(const bitsieve_database* db, const float* query,
                                                   size_t dim, double threshold,
                                                   const bitsieve_range_options* options,
                                                   bitsieve_hits** hits);
BITSIEVE_API bitsieve_status bitsieve_similar(const bitsieve_database* db, bitsieve_id id,
                                              const bitsieve_search_options* options,
                                              bitsieve_hits** hits);

typedef struct bitsieve_group {
  const bitsieve_id* ids;
  size_t count;
} bitsieve_group;

/// Owns a list of groups and their ids. It may outlive its database.
typedef struct bitsieve_groups bitsieve_groups;

BITSIEVE_API bitsieve_status bitsieve_duplicates(const bitsieve_database* db, double threshold,
                                                 const char* where, bitsieve_groups** groups);
BITSIEVE_API size_t bitsieve_groups_size(const bitsieve_groups* groups);
BITSIEVE_API const bitsieve_group* bitsieve_groups_data(const bitsieve_groups* groups);
BITSIEVE_API void bitsieve_groups_free(bitsieve_groups* groups);

// Evaluation and sizing

typedef struct bitsieve_judgement {
  size_t query;  ///< The zero-based index of the query.
  bitsieve_id id;
  double gain;
} bitsieve_judgement;

typedef struct bitsieve_evaluate_options {
  size_t struct_size;
  bitsieve_vectors queries;
  const bitsieve_search_options* search;
  const bitsieve_judgement* relevance;
  size_t relevance_count;
  const char* const* labels;  ///< One for each query.
  const char* truth_cache;
} bitsieve_evaluate_options;

typedef struct bitsieve_sweep_options {
  size_t struct_size;
  bitsieve_vectors queries;
  size_t k;
  double target;
  const char* reduce;  ///< "pca" or "truncate".
  size_t sample_rows;
} bitsieve_sweep_options;

typedef struct bitsieve_plan_options {
  size_t struct_size;
  size_t rows;
  size_t dim;
  size_t index_dim;
  const char* rescore;
  const char* originals;
  size_t degree;
  size_t text_bytes;
  size_t ram_bytes;
} bitsieve_plan_options;

BITSIEVE_API bitsieve_status bitsieve_tune(bitsieve_database* db, bitsieve_vectors queries,
                                           size_t k, char** report);
BITSIEVE_API bitsieve_status bitsieve_evaluate(const bitsieve_database* db,
                                               const bitsieve_evaluate_options* options,
                                               char** report);
/// `page` receives an HTML report with plots. Free it like `report`, or pass null to omit it.
BITSIEVE_API bitsieve_status bitsieve_sweep(const bitsieve_database* db,
                                            const bitsieve_sweep_options* options, char** report,
                                            char** page);
BITSIEVE_API bitsieve_status bitsieve_plan(const bitsieve_plan_options* options, char** report);

// Rebuilding and migrating

typedef struct bitsieve_rebuild_options {
  size_t struct_size;
  size_t index_dim;
  const char* reduce;
  const char* rescore;
  const char* originals;
  size_t degree;
  bool allow_loss;
  bool dry_run;
  double min_recall;
  bitsieve_vectors sample;
  const float* weights;  ///< One for each vector of `sample`.
  bitsieve_vectors queries;
} bitsieve_rebuild_options;

BITSIEVE_API bitsieve_status bitsieve_rebuild(bitsieve_database* db,
                                              const bitsieve_rebuild_options* options,
                                              char** report);
BITSIEVE_API bitsieve_status bitsieve_abandon(bitsieve_database* db);

typedef struct bitsieve_migrate_options {
  size_t struct_size;
  size_t dim;
  const char* model;
  const char* metric;
} bitsieve_migrate_options;

/// A thread-safe migration handle. Freeing it does not abort the migration.
typedef struct bitsieve_migration bitsieve_migration;

BITSIEVE_API bitsieve_status bitsieve_migrate(bitsieve_database* db,
                                              const bitsieve_migrate_options* options,
                                              bitsieve_migration** migration);
BITSIEVE_API bitsieve_status bitsieve_migration_remaining(const bitsieve_migration* migration,
                                                          size_t* count);
BITSIEVE_API bitsieve_status bitsieve_migration_pending(bitsieve_migration* migration, size_t count,
                                                        bitsieve_rows** rows);
/// `rows` has one pending row for each vector; only `id` and `version` are read. `stored` may be
/// null.
BITSIEVE_API bitsieve_status bitsieve_migration_put(bitsieve_migration* migration,
                                                    const bitsieve_row* rows,
                                                    bitsieve_vectors vectors, size_t* stored);
BITSIEVE_API bitsieve_status bitsieve_migration_search(const bitsieve_migration* migration,
                                                       const float* query, size_t dim,
                                                       const bitsieve_search_options* options,
                                                       bitsieve_hits** hits);
BITSIEVE_API bitsieve_status bitsieve_migration_evaluate(const bitsieve_migration* migration,
                                                         const bitsieve_evaluate_options* options,
                                                         char** report);
BITSIEVE_API bitsieve_status bitsieve_migration_overlap(const bitsieve_migration* migration,
                                                        size_t k, double* overlap);
BITSIEVE_API bitsieve_status bitsieve_migration_commit(bitsieve_migration* migration);
BITSIEVE_API bitsieve_status bitsieve_migration_abort(bitsieve_migration* migration);
BITSIEVE_API void bitsieve_migration_free(bitsieve_migration* migration);

// Maintenance

BITSIEVE_API bitsieve_status bitsieve_get_settings(const bitsieve_database* db, char** report);
BITSIEVE_API bitsieve_status bitsieve_stats(const bitsieve_database* db, char** report);
BITSIEVE_API bitsieve_status bitsieve_checkpoint(bitsieve_database* db);
BITSIEVE_API bitsieve_status bitsieve_compact(bitsieve_database* db);
BITSIEVE_API bitsieve_status bitsieve_verify(const bitsieve_database* db, char** report);
BITSIEVE_API bitsieve_status bitsieve_backup(const bitsieve_database* db, const char* destination);
BITSIEVE_API bitsieve_status bitsieve_repair(const char* source, const char* destination,
                                             char** report);

// Progress

typedef struct bitsieve_progress {
  const char* phase;
  size_t done;
  size_t total;  ///< 0 if unknown.
  double elapsed_s;
  double remaining_s;  ///< Negative if unknown.
} bitsieve_progress;

/// Returns false to cancel the call, which then returns BITSIEVE_CANCELLED. `progress` is valid
/// only during the callback.
typedef bool (*bitsieve_progress_callback)(const bitsieve_progress* progress, void* context);

/// Sets the progress callback of the calling thread. Its long-running calls invoke `callback` on
/// that thread, at most once per `interval_ms`; see `Monitor` in progress.hpp. A null `callback`
/// disables the reports.
BITSIEVE_API void bitsieve_monitor(bitsieve_progress_callback callback, void* context,
                                   uint32_t interval_ms);

#ifdef __cplusplus
}
#endif
