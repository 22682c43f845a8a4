"""Stores each line of standard input, unless the database already has a near-duplicate of it.

python examples/arriving_duplicates.py seen.db < headlines.txt
"""

import sys
import zlib

import numpy as np
import numpy.typing as npt

import bitsieve

DIM = 1024
MIN_SIMILARITY = 0.8


def embed_trigrams(texts: list[str]) -> npt.NDArray[np.float32]:
    """Returns hashed character trigram counts, which are similar for edited copies of a text.

    To detect paraphrases too, use an embedding model instead.
    """
    vectors = np.zeros((len(texts), DIM), np.float32)
    for vector, text in zip(vectors, texts, strict=True):
        padded = f" {text.casefold()} "
        for start in range(len(padded) - 2):
            vector[zlib.crc32(padded[start : start + 3].encode()) % DIM] += 1
    return vectors


def main(path: str) -> None:
    with bitsieve.open(path, embedder=embed_trigrams) as db:
        for line in filter(None, map(str.strip, sys.stdin)):
            nearest = db.search_text(line, k=1)
            if nearest and nearest.scores[0] >= MIN_SIMILARITY:
                print(f"repeats {nearest.ids[0]}: {line}")
            else:
                # The new row is visible to the next search.
                print(f"new {db.add_texts([line])[0]}: {line}")


if __name__ == "__main__":
    main(*sys.argv[1:])
