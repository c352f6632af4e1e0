"""What the benchmarks share: generated data, clocks, a bare loop, and a cluster of two nodes."""
