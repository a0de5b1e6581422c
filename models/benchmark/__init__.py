"""What `btrkernels demo` and the benchmarks share: the plain PyTorch peers, and how they are timed."""
