"""Benchmarks and the data they run on. See docs/benchmarks.md."""
