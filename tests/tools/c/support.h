#pragma once

#include <bitsieve/bitsieve.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define CHECK(condition) check_condition((condition), #condition, __FILE__, __LINE__)
#define CHECK_OK(call) CHECK((call) == BITSIEVE_OK)
#define CHECK_ERROR(call, status, substring) \
  CHECK((call) == (status) && strstr(bitsieve_last_error(), (substring)) != NULL)
#define CHECK_INVALID_ARGUMENT(call, substring) \
  CHECK_ERROR(call, BITSIEVE_INVALID_ARGUMENT, substring)
/// Expands to a pointer to a bitsieve_`type` with `struct_size` and the given fields set.
#define MAKE_STRUCT(type, ...) \
  (&(bitsieve_##type){.struct_size = sizeof(bitsieve_##type), __VA_ARGS__})

/// Ends the program if `passed` is false.
void check_condition(bool passed, const char* condition, const char* file, int line);
void run_test(const char* name, void (*test)(void));
#define RUN_TEST(test) run_test(#test, test)

enum { row_count = 200, dim = 16 };

/// Random vectors from a fixed seed, the same in every test.
extern float vectors[row_count][dim];
bitsieve_vectors get_first_vectors(size_t count);

/// Creates "db" with the l2 metric and stores `vectors`. Row i has the id i, the document "row i"
/// and the metadata {"group": i % 4}. Each test starts in an empty working directory.
bitsieve_database* create_populated_database(void);

double compute_distance(const float* a, const float* b);
/// Returns the row at the zero-based `rank` by distance from `query`, computed by brute force.
int64_t find_nearest_row(const float* query, size_t rank);

bitsieve_id make_integer_id(int64_t value);
size_t count_rows(const bitsieve_database* db, const char* where);
bool text_equals(bitsieve_text text, const char* expected);
/// Returns the value of the first occurrence of `key` in the JSON `report`, or NaN.
double get_report_number(const char* report, const char* key);
bool stats_contain(const bitsieve_database* db, const char* substring);

void run_row_tests(void);
void run_error_tests(void);
void run_search_tests(void);
void run_maintenance_tests(void);
