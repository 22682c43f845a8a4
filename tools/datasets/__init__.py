"""Corpus and embedding loaders, shared by the demo and the benchmarks."""
