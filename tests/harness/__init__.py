"""Real parts for the tests and the benchmarks, and the few stand-ins."""
