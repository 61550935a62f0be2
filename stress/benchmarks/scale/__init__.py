"""The store-size benchmark: `python -m stress.benchmarks.scale`."""
