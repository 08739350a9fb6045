"""Calls functions in forked processes, which inherit the loaded tables and libraries."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

_worker_functions: Sequence[Callable[[], Any]]


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _initialise_worker(functions: Sequence[Callable[[], Any]]) -> None:
    global _worker_functions
    _worker_functions = functions
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _call_function(index: int) -> Any:
    return _worker_functions[index]()


@contextmanager
def call_in_background[T](
    functions: Sequence[Callable[[], T]], use_workers: bool
) -> Iterator[Iterator[T]]:
    """Yields an iterator of the results. Without `use_workers`, iterating makes the calls.

    `use_workers` forks, which is safe only without other threads. Only results are pickled.
    """
    if not use_workers:
        yield (function() for function in functions)
        return
    worker_count = min(len(functions), os.process_cpu_count() or 1)
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(worker_count, context, _initialise_worker, (functions,)) as executor:
        yield executor.map(_call_function, range(len(functions)))
