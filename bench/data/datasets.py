"""The benchmark data sets. Each is generated once and then read from the cache."""

import gzip
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from bench.data.synthetic import SyntheticGenerator
from bench.data.truth import Ids, Matrix, exact_neighbours
from tools.datasets import corpus, embed
from tools.datasets.cache import get_cache_directory
from tools.datasets.questions import load_questions

Metric = Literal["cosine", "dot", "l2"]

QUERY_COUNT = 1_000
GROUND_TRUTH_K = 100
MPNET = "sentence-transformers/all-mpnet-base-v2"
E5 = "intfloat/e5-small-v2"
FASHION_MNIST_DIRECTORY = Path("/usr/share/datasets/fashion-mnist")
# The base rows of each text data set. A cached base of another size is generated again.
ROW_COUNTS = {
    "minilm": 200_000,
    "mpnet": 50_000,
    "e5-small": 20_000,
    "pooled-tokens-1m": 1_000_000,
    "pooled-tokens-300k": 300_000,
}


@dataclass(frozen=True)
class DataSet:
    """Base rows, held-out queries, and the row indices of each query's exact neighbours."""

    name: str
    metric: Metric
    base: Matrix
    queries: Matrix
    ground_truth: Ids


def _load_texts(name: str, prefix: str = "") -> list[str]:
    return [prefix + text for text in corpus.load_passages(QUERY_COUNT + ROW_COUNTS[name])]


def _get_token_counts_path() -> Path:
    return get_cache_directory("data", "pooled-tokens-1m") / "token-counts.npy"


def _save_atomically(path: Path, array: Matrix | Ids) -> None:
    temporary_path = path.with_suffix(".partial.npy")
    np.save(temporary_path, array)
    temporary_path.rename(path)


def _tokenize_corpus() -> list[list[int]]:
    """Returns the tokens of the passages of pooled-tokens-1m, and caches their counts."""
    tokens = embed.tokenize_texts(MPNET, _load_texts("pooled-tokens-1m"), special_tokens=False)
    _save_atomically(_get_token_counts_path(), embed.count_tokens(tokens))
    return tokens


def _pool_tokens(tokens: list[list[int]]) -> Matrix:
    """Embeds `tokens` with the token weights of the passages of pooled-tokens-1m."""
    if not _get_token_counts_path().exists():
        _tokenize_corpus()
    return embed.embed_with_token_table(MPNET, tokens, np.load(_get_token_counts_path()))


def _pool_question_tokens(questions: list[str]) -> Matrix:
    return _pool_tokens(embed.tokenize_texts(MPNET, questions, special_tokens=False))


def _load_fashion_mnist() -> Matrix:
    def read_images(split: str) -> Matrix:
        content = gzip.decompress(
            (FASHION_MNIST_DIRECTORY / f"{split}-images-idx3-ubyte.gz").read_bytes()
        )
        return np.frombuffer(content, np.uint8, offset=16).reshape(-1, 784).astype(np.float32)

    return np.vstack([read_images("t10k")[:QUERY_COUNT], read_images("train")])


# Maps a data set's name to its metric and generator. A generator returns `QUERY_COUNT` held-out
# queries followed by the base rows.
GENERATORS: dict[str, tuple[Metric, Callable[[], Matrix]]] = {
    "fashion-mnist": ("l2", _load_fashion_mnist),
    "pooled-tokens-1m": ("cosine", lambda: _pool_tokens(_tokenize_corpus())),
    "minilm": ("cosine", lambda: embed.embed_with_onnx(embed.MINILM, _load_texts("minilm"))),
    "e5-small": (
        "cosine",
        lambda: embed.embed_with_torch(E5, _load_texts("e5-small", "passage: ")),
    ),
    "mpnet": ("cosine", lambda: embed.embed_with_torch(MPNET, _load_texts("mpnet"))),
}
# Maps a text data set's name to the function that embeds questions for it.
QUESTION_EMBEDDERS: dict[str, Callable[[list[str]], Matrix]] = {
    "minilm": lambda texts: embed.embed_with_onnx(embed.MINILM, texts),
    "mpnet": lambda texts: embed.embed_with_torch(MPNET, texts),
    "e5-small": lambda texts: embed.embed_with_torch(E5, [f"query: {text}" for text in texts]),
    "pooled-tokens-1m": _pool_question_tokens,
    "pooled-tokens-300k": _pool_question_tokens,
}


def _open_hdf5(file: Path) -> tuple[Metric, Callable[[], Matrix]]:
    """Returns the metric and a generator for an HDF5 file in the ann-benchmarks format.

    The generator takes the first `QUERY_COUNT` test vectors as queries. The file's own ground truth
    is not used.
    """
    import h5py

    source = h5py.File(file)
    metrics: dict[str, Metric] = {"angular": "cosine", "euclidean": "l2", "dot": "dot"}
    distance = source.attrs["distance"]
    if distance not in metrics or len(source["test"]) < QUERY_COUNT:
        raise ValueError(
            f"{file} must have at least {QUERY_COUNT} queries and a distance in {list(metrics)}"
        )

    def generate() -> Matrix:
        vectors = np.vstack([source["test"][:QUERY_COUNT], source["train"][:]], dtype=np.float32)
        return embed.normalize_in_place(vectors) if distance == "angular" else vectors

    return metrics[distance], generate


def _load_pooled_tokens_300k() -> Matrix:
    full_dataset = load_dataset("pooled-tokens-1m")
    return np.vstack([full_dataset.queries, full_dataset.base[: ROW_COUNTS["pooled-tokens-300k"]]])


def _is_base_cached(name: str) -> bool:
    directory = get_cache_directory("data", name)
    # truth.npy is written last, so it marks a complete base.
    if not (directory / "truth.npy").exists():
        return False
    row_count = len(np.load(directory / "base.npy", mmap_mode="r"))
    return row_count == ROW_COUNTS.get(name, row_count)


def is_cached(name: str, includes_questions: bool) -> bool:
    """Returns whether the data set `name` is cached, with its questions if `includes_questions`."""
    needs_questions = includes_questions and name in QUESTION_EMBEDDERS
    has_questions = (get_cache_directory("data", name) / "questions-truth.npy").exists()
    return _is_base_cached(name) and (has_questions or not needs_questions)


def load_dataset(source: str) -> DataSet:
    """Returns the data set `source` (a name or an HDF5 path), generating it if it is not cached."""
    name = Path(source).name
    if source.endswith(".hdf5"):
        metric, generate = _open_hdf5(Path(source))
    elif source == "pooled-tokens-300k":
        metric, generate = "cosine", _load_pooled_tokens_300k
    elif source == "synthetic-1m":
        metric, generate = (
            "cosine",
            lambda: SyntheticGenerator(768).generate_rows(0, QUERY_COUNT + 1_000_000),
        )
    else:
        metric, generate = GENERATORS[name]
    directory = get_cache_directory("data", name)
    if not _is_base_cached(name):
        size = f" with {ROW_COUNTS[name]:,} rows" if name in ROW_COUNTS else ""
        print(f"generating {name}{size} in {directory}", file=sys.stderr)
        vectors = generate()
        queries, base = vectors[:QUERY_COUNT], vectors[QUERY_COUNT:]
        for stale_name in ("truth.npy", "questions-truth.npy"):
            (directory / stale_name).unlink(missing_ok=True)
        np.save(directory / "base.npy", base)
        np.save(directory / "queries.npy", queries)
        _save_atomically(
            directory / "truth.npy", exact_neighbours(base, queries, metric, GROUND_TRUTH_K)
        )
    return DataSet(
        name,
        metric,
        np.load(directory / "base.npy", mmap_mode="r"),
        np.load(directory / "queries.npy"),
        np.load(directory / "truth.npy"),
    )


def load_query_sets(source: str) -> dict[str, DataSet]:
    """Returns the data set `source` once for each of its query sets, generating what is not cached.

    The queries of "rows" are held-out rows. A text data set also has "questions".
    """
    dataset = load_dataset(source)
    if dataset.name not in QUESTION_EMBEDDERS:
        return {"rows": dataset}
    directory = get_cache_directory("data", dataset.name)
    questions_path, truth_path = directory / "questions.npy", directory / "questions-truth.npy"
    if not truth_path.exists():
        print(f"generating the questions of {dataset.name} in {directory}", file=sys.stderr)
        questions = QUESTION_EMBEDDERS[dataset.name](load_questions(QUERY_COUNT))
        np.save(questions_path, questions)
        _save_atomically(
            truth_path, exact_neighbours(dataset.base, questions, dataset.metric, GROUND_TRUTH_K)
        )
    return {
        "rows": dataset,
        "questions": replace(
            dataset, queries=np.load(questions_path), ground_truth=np.load(truth_path)
        ),
    }


def split_selection(selection: Sequence[str], parts: Sequence[str]) -> tuple[list[str], list[str]]:
    """Splits command-line arguments into those in `parts` and the names of data sets."""
    names = [argument for argument in selection if argument not in parts]
    known_names = dict.fromkeys([*GENERATORS, *ROW_COUNTS, "synthetic-1m"])
    for name in names:
        if name not in known_names and not name.endswith(".hdf5"):
            raise SystemExit(
                f"unknown argument {name!r}: expected a part ({', '.join(parts)}), "
                f"a data set ({', '.join(known_names)}) or an HDF5 file"
            )
    return [argument for argument in selection if argument in parts], names
