"""Processes to simulate in, all with one hash seed, since the order of a set can decide a race."""

import gc
import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from unittest import mock

import pygit2


@contextmanager
def open_pool(jobs: int) -> Iterator[ProcessPoolExecutor]:
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _tune)
    try:
        with mock.patch.dict(os.environ, PYTHONHASHSEED="0"):
            yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _tune() -> None:
    # No simulated fault damages an object, and hashing each one that is read is costly.
    pygit2.settings.enable_strict_hash_verification(False)
    gc.set_threshold(200_000)
