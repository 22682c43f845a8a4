"""Adapters for the benchmarked engines.

A peer is a third-party engine that Bitsieve is compared with. An adapter imports its package when
it is instantiated, so only the peers that run must be installed.
"""
