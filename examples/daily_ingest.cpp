// Keeps a week of headlines. Each daily run adds new headlines, deletes expired ones, and searches.
//
//   daily_ingest news.db 1 "river floods" < monday.txt

#include <bitsieve/database.hpp>
#include <cctype>
#include <charconv>
#include <cstring>
#include <format>
#include <iostream>
#include <print>
#include <string>
#include <vector>

namespace {

constexpr std::size_t dim = 256;
constexpr int retention_days = 7;

/// Counts hashed character trigrams. A real application calls its embedding model here.
std::vector<float> embed_text(const std::string& text) {
  std::string padded = "  " + text + " ";
  for (char& letter : padded) letter = std::tolower(static_cast<unsigned char>(letter));
  std::vector<float> vector(dim);
  for (std::size_t i = 0; i + 3 <= padded.size(); ++i) {
    vector[std::hash<std::string>{}(padded.substr(i, 3)) % dim] += 1;
  }
  return vector;
}

void ingest_headlines(bitsieve::Database& db, int day, std::istream& headlines) {
  bitsieve::Batch batch;
  std::vector<float> vectors;
  for (std::string headline; std::getline(headlines, headline);) {
    if (headline.empty()) continue;
    const std::vector<float> vector = embed_text(headline);
    vectors.insert(vectors.end(), vector.begin(), vector.end());
    // The ids are deterministic, so a repeated run replaces its rows instead of duplicating them.
    batch.ids.emplace_back(std::format("{}/{}", day, batch.ids.size()));
    batch.documents.emplace_back(headline);
    batch.metadata.emplace_back(std::format(R"({{"day":{}}})", day));
  }
  batch.vectors = vectors;
  db.upsert(batch);  // Atomic, and durable on return.

  const std::size_t expired_count =
      db.remove_where(std::format(R"({{"day":{{"$lte":{}}}}})", day - retention_days));
  std::println("{} added, {} expired, {} kept", batch.ids.size(), expired_count, db.size());
}

}  // namespace

int main(int argc, char** argv) {
  int day = 0;
  if (argc != 4 || std::from_chars(argv[2], std::strchr(argv[2], 0), day).ec != std::errc{}) {
    std::println(stderr, "usage: daily_ingest DATABASE DAY QUESTION < HEADLINES");
    return 2;
  }
  try {
    auto db = bitsieve::Database::open(argv[1], {.dim = dim, .model = "letter-triples"});
    ingest_headlines(db, day, std::cin);

    const bitsieve::Hits hits = db.search(embed_text(argv[3]), {.k = 3});
    for (std::size_t rank = 0; rank < hits.size(); ++rank) {
      std::println("{:g}\t{}", hits[rank].score, hits.document(rank).value_or(""));
    }
    db.close();
  } catch (const bitsieve::Error& error) {
    std::println(stderr, "daily_ingest: {}", error.what());
    return 1;
  }
}
