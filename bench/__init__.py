"""Benchmarks. `python -m bench` races the operators against their peers."""
