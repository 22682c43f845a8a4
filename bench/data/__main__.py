"""Generates and caches data sets, with their questions."""

import argparse

from bench.data.datasets import GENERATORS, is_cached, load_dataset, load_query_sets

parser = argparse.ArgumentParser(prog="bench/run data", description=__doc__)
parser.add_argument("names", nargs="*", help="the data sets (default: all)")
parser.add_argument(
    "--check", action="store_true", help="generate nothing; exit with 1 unless all are cached"
)
parser.add_argument("--no-questions", action="store_true", help="omit the questions")
arguments = parser.parse_args()
names = arguments.names or list(GENERATORS)
if arguments.check:
    raise SystemExit(not all(is_cached(name, not arguments.no_questions) for name in names))
for name in names:
    query_sets = {"rows": load_dataset(name)} if arguments.no_questions else load_query_sets(name)
    dataset = query_sets["rows"]
    row_count, dim = dataset.base.shape
    print(
        f"{name}: {row_count} x {dim}, {dataset.metric}; queries: {', '.join(query_sets)}",
        flush=True,
    )
