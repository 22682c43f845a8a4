// Stores five colours, reopens the database, and prints the two nearest to the given RGB value.
//
//   cc nearest_colour.c $(pkg-config --cflags --libs bitsieve) -o nearest_colour
//   ./nearest_colour colours.db 250 160 10

#include <bitsieve/bitsieve.h>
#include <stdio.h>
#include <stdlib.h>

constexpr int colour_count = 5;
constexpr int channel_count = 3;

static void check_status(bitsieve_status status) {
  if (status == BITSIEVE_OK) return;
  fprintf(stderr, "nearest_colour: %s\n", bitsieve_last_error());
  exit(1);
}

static void store_colours(const char* path) {
  const char* names[colour_count] = {"black", "red", "orange", "yellow", "teal"};
  const float values[colour_count * channel_count] = {
      0, 0, 0, 255, 0, 0, 255, 165, 0, 255, 255, 0, 0, 128, 128,
  };
  bitsieve_id ids[colour_count];
  bitsieve_text documents[colour_count];
  for (int i = 0; i < colour_count; ++i) {
    ids[i] = (bitsieve_id){.integer = i};
    documents[i] = bitsieve_text_of(names[i]);
  }

  const bitsieve_open_options options = {
      .struct_size = sizeof options, .dim = channel_count, .metric = "l2"};
  const bitsieve_batch batch = {.struct_size = sizeof batch,
                                .ids = ids,
                                .vectors = {values, colour_count, channel_count},
                                .documents = documents};
  bitsieve_database* db;
  check_status(bitsieve_open(path, &options, &db));
  check_status(bitsieve_upsert(db, &batch));
  check_status(bitsieve_close(db));
}

static void print_nearest_colours(const char* path, const float* colour) {
  const bitsieve_search_options options = {.struct_size = sizeof options, .k = 2};
  bitsieve_database* db;
  bitsieve_hits* hits;
  check_status(bitsieve_open(path, nullptr, &db));
  check_status(bitsieve_search(db, colour, channel_count, &options, &hits));
  for (size_t rank = 0; rank < bitsieve_hits_size(hits); ++rank) {
    bitsieve_text name;
    check_status(bitsieve_hits_document(hits, rank, &name));
    printf("%.*s %.1f\n", (int)name.size, name.data, bitsieve_hits_data(hits)[rank].score);
  }
  bitsieve_hits_free(hits);
  check_status(bitsieve_close(db));
}

int main(int argc, char** argv) {
  if (argc != 2 + channel_count) {
    fprintf(stderr, "usage: nearest_colour DATABASE RED GREEN BLUE\n");
    return 2;
  }
  float colour[channel_count];
  for (int i = 0; i < channel_count; ++i) colour[i] = strtof(argv[2 + i], nullptr);
  store_colours(argv[1]);
  print_nearest_colours(argv[1], colour);
  return 0;
}
