"""Ingests two daily batches with a reopen between them, then searches. Run by tools/demo."""

import hashlib
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import bitsieve
from tools.datasets.cache import get_cache_directory
from tools.datasets.corpus import load_animal_senses
from tools.datasets.embed import MINILM, Matrix, embed_with_onnx

QUESTIONS = [
    "which animal builds dams?",
    "a bird that cannot fly and lives in Antarctica",
    "what is a baby frog called?",
    "tell me about the narwhal",
]


def load_embeddings(passages: list[str]) -> Matrix:
    """Returns the embeddings of `passages`, cached under a hash of the model name and the text."""
    digest = hashlib.sha256("\n".join([MINILM, *passages]).encode()).hexdigest()[:16]
    cache_path = get_cache_directory("data") / f"demo-{digest}.npy"
    if not cache_path.exists():
        print(f"Embedding the definitions with {MINILM} (cached for later runs)", flush=True)
        vectors = embed_with_onnx(MINILM, passages)
        with tempfile.TemporaryDirectory(dir=cache_path.parent) as temporary_directory:
            temporary_path = Path(temporary_directory, cache_path.name)
            np.save(temporary_path, vectors)
            temporary_path.replace(cache_path)
    return np.asarray(np.load(cache_path))


def main(questions: list[str]) -> None:
    senses = load_animal_senses()
    print(f"The subject is animals: WordNet's definitions of {len(senses):,} kinds. Ask about any.")
    vectors = load_embeddings([sense.passage for sense in senses])

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "demo.db")
        for day, rows in enumerate(np.array_split(np.arange(len(senses)), 2), start=1):
            start = time.perf_counter()
            with bitsieve.open(path, dim=vectors.shape[1], model=MINILM) as db:
                existing_row_count = len(db)
                db.upsert(
                    rows,
                    vectors[rows],
                    [senses[row].passage for row in rows],
                    [{"day": day}] * len(rows),
                )
            elapsed_s = time.perf_counter() - start
            print(
                f"Day {day}: found {existing_row_count:,} rows "
                f"and added {len(rows):,} in {elapsed_s:.2f} s"
            )

        with bitsieve.open(path, readonly=True) as db:
            for question, query in zip(questions, embed_with_onnx(MINILM, questions), strict=True):
                print(f"\n{question}")
                for hit in db.search(query, k=3):
                    print(f"  {hit.score:.2f}  {hit.metadata}  {hit.document}")


if __name__ == "__main__":
    main(sys.argv[1:] or QUESTIONS)
