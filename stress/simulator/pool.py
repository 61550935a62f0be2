"""Processes to simulate in, all with one hash seed, since the order of a set can decide a race."""

import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from unittest import mock


@contextmanager
def open_pool(jobs: int) -> Iterator[ProcessPoolExecutor]:
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"))
    try:
        with mock.patch.dict(os.environ, PYTHONHASHSEED="0"):
            yield pool
    finally:
        pool.shutdown(cancel_futures=True)
