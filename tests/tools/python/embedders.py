"""Deterministic embedders, and a migration between them."""

import zlib

import numpy as np

DIM = 64
_generator = np.random.default_rng(0)
TEXTS = [" ".join(f"w{word}" for word in _generator.choice(500, 6)) for _ in range(80)]


class WordEmbedder:
    """Sums a seeded random vector for each word, and counts its calls."""

    def __init__(self, seed, dim=DIM):
        self.seed, self.dim, self.call_count = seed, dim, 0

    def __call__(self, texts):
        self.call_count += 1
        return np.array([sum(map(self._embed_word, text.split())) for text in texts])

    def _embed_word(self, word):
        return np.random.default_rng([self.seed, zlib.crc32(word.encode())]).normal(size=self.dim)


def migrate_database(db, embedder, model=None):
    migration = db.migrate(db.dim, model, embedder=embedder)
    migration.backfill()
    migration.commit()
