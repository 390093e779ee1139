//! A local GitHub stand-in for the tests, the demo and the benchmark.
