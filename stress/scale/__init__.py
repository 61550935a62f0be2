"""The store-size benchmark: `python -m stress.scale`."""
