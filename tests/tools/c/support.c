#include "support.h"

#include <ftw.h>
#include <stdlib.h>
#include <unistd.h>

float vectors[row_count][dim];
static int passed_count;

void check_condition(bool passed, const char* condition, const char* file, int line) {
  if (passed) return;
  fprintf(stderr, "%s:%d: failed: %s\nlast error: %s\n", file, line, condition,
          bitsieve_last_error());
  exit(1);
}

static int remove_entry(const char* path, const struct stat* status, int kind,
                        struct FTW* position) {
  (void)status, (void)kind, (void)position;
  return remove(path);
}

void run_test(const char* name, void (*test)(void)) {
  char directory[] = P_tmpdir "/bitsieve-c-XXXXXX";
  CHECK(mkdtemp(directory) != NULL && chdir(directory) == 0);
  puts(name);
  test();
  CHECK(chdir("/") == 0 && nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
  ++passed_count;
}

bitsieve_vectors get_first_vectors(size_t count) {
  return (bitsieve_vectors){vectors[0], count, dim};
}

bitsieve_database* create_populated_database(void) {
  char texts[row_count][2][24];
  bitsieve_id ids[row_count];
  bitsieve_text documents[row_count];
  bitsieve_text metadata[row_count];
  for (int i = 0; i < row_count; ++i) {
    snprintf(texts[i][0], sizeof texts[i][0], "row %d", i);
    snprintf(texts[i][1], sizeof texts[i][1], "{\"group\":%d}", i % 4);
    ids[i] = make_integer_id(i);
    documents[i] = bitsieve_text_of(texts[i][0]);
    metadata[i] = bitsieve_text_of(texts[i][1]);
  }
  bitsieve_database* db;
  CHECK_OK(bitsieve_open("db", MAKE_STRUCT(open_options, .dim = dim, .metric = "l2"), &db));
  CHECK_OK(
      bitsieve_upsert(db, MAKE_STRUCT(batch, .ids = ids, .vectors = get_first_vectors(row_count),
                                      .documents = documents, .metadata = metadata)));
  return db;
}

double compute_distance(const float* a, const float* b) {
  double sum = 0;
  for (int i = 0; i < dim; ++i) sum += ((double)a[i] - b[i]) * ((double)a[i] - b[i]);
  return sqrt(sum);
}

int64_t find_nearest_row(const float* query, size_t rank) {
  for (int row = 0; row < row_count; ++row) {
    size_t nearer_count = 0;
    for (int other = 0; other < row_count; ++other) {
      nearer_count +=
          compute_distance(query, vectors[other]) < compute_distance(query, vectors[row]);
    }
    if (nearer_count == rank) return row;
  }
  return -1;
}

bitsieve_id make_integer_id(int64_t value) { return (bitsieve_id){.integer = value}; }

size_t count_rows(const bitsieve_database* db, const char* where) {
  size_t count;
  CHECK_OK(bitsieve_count(db, where, &count));
  return count;
}

bool text_equals(bitsieve_text text, const char* expected) {
  return text.data != NULL && text.size == strlen(expected) &&
         memcmp(text.data, expected, text.size) == 0;
}

double get_report_number(const char* report, const char* key) {
  char quoted_key[64];
  snprintf(quoted_key, sizeof quoted_key, "\"%s\":", key);
  const char* match = strstr(report, quoted_key);
  return match != NULL ? strtod(match + strlen(quoted_key), NULL) : NAN;
}

bool stats_contain(const bitsieve_database* db, const char* substring) {
  char* report;
  CHECK_OK(bitsieve_stats(db, &report));
  const bool has_substring = strstr(report, substring) != NULL;
  bitsieve_free(report);
  return has_substring;
}

int main(void) {
  srand48(1);
  for (int row = 0; row < row_count; ++row) {
    for (int i = 0; i < dim; ++i) vectors[row][i] = (float)drand48() - 0.5F;
  }
  run_row_tests();
  run_error_tests();
  run_search_tests();
  run_maintenance_tests();
  printf("%d passed, 0 failed\n", passed_count);
  return 0;
}
