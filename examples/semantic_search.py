"""Semantic search over a few notes, with reranking. Requires: pip install 'bitsieve[text]'

python examples/semantic_search.py notes.db "which animal builds dams?"
"""

import sys

import bitsieve

NOTES = [
    "Beavers fell trees and block streams with them.",
    "Sourdough rises on wild yeast, and bakes in a very hot oven.",
    "A comet grows a tail as it nears the Sun.",
    "The Hoover Dam holds back the Colorado River.",
    "Owls hunt at night, mostly by ear.",
]


def main(path: str, question: str) -> None:
    with bitsieve.open(path, embedder="sentence-transformers/all-MiniLM-L6-v2") as db:
        db.add_texts(NOTES, ids=range(len(NOTES)))

    # The database stores the embedder's name, so it need not be passed again.
    with bitsieve.open(path, readonly=True) as db:
        for hit in db.search_text(question, k=3, reranker="cross-encoder/ms-marco-MiniLM-L6-v2"):
            print(f"{hit.score:6.2f}  {hit.document}")


if __name__ == "__main__":
    main(*sys.argv[1:])
