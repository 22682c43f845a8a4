"""Runs one benchmark and prints its tables. bench/run installs its dependencies."""

import argparse
import inspect
from importlib import import_module

# Maps each subcommand of bench/run to the module that implements it.
BENCHMARKS = {
    "curves": "bench.curves",
    "peers": "bench.peers",
    "build": "bench.build_time",
    "width": "bench.operations",
    "scale": "bench.scale",
    "floor": "bench.latency_bound",
    "threads": "bench.threads",
    "upkeep": "bench.maintenance",
    "targets": "bench.recall_targets",
    "filters": "bench.filters",
    "scans": "bench.scans",
    "rebuilds": "bench.rebuilds",
    "relevance": "bench.relevance",
    "tiers": "bench.rescore_memory",
    "imports": "bench.imports",
    "overhead": "bench.overhead",
    "shards": "bench.shards",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("benchmark", nargs="?", default="curves", choices=BENCHMARKS)
    parser.add_argument("selection", nargs="*", help="data sets or parts to run (default: all)")
    parser.add_argument("--reuse", action="store_true", help="reuse Bitsieve's cached databases")
    arguments = vars(parser.parse_intermixed_args())
    run_benchmark = import_module(BENCHMARKS[arguments.pop("benchmark")]).run_benchmark
    parameters = inspect.signature(run_benchmark).parameters
    if arguments["selection"] and "selection" not in parameters:
        parser.error(f"this benchmark takes no data sets or parts, got {arguments['selection']}")
    run_benchmark(**{name: value for name, value in arguments.items() if name in parameters})
