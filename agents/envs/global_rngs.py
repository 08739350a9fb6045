"""Per-environment state for the global generators of `random`, NumPy and torch (CPU)."""

import contextlib
import random
import threading
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

_lock = threading.RLock()
_is_preserved = False  # guarded by _lock


@cache
def _get_torch_generator() -> Any:
    # Imported even if the environment has not imported it yet: it may do so inside any call.
    import torch

    return torch.default_generator


@contextlib.contextmanager
def preserve_global_rngs() -> Iterator[None]:
    """Restores the process's generators on exit. A nested use is free, so batches can share one."""
    global _is_preserved
    with _lock:
        if _is_preserved:
            yield
            return
        torch_generator = _get_torch_generator()
        python_state, torch_state = random.getstate(), torch_generator.get_state()
        bit_generator: Any = np.random.get_bit_generator()
        numpy_state: Any = np.random.get_state(legacy=False)
        _is_preserved = True
        try:
            yield
        finally:
            _is_preserved = False
            random.setstate(python_state)
            torch_generator.set_state(torch_state)
            np.random.set_bit_generator(bit_generator)
            if numpy_state["has_gauss"]:  # set_bit_generator discards the cached normal sample
                np.random.set_state(numpy_state)


class GlobalRngs:
    """One environment's state of the three generators."""

    def __init__(self) -> None:
        self.bit_generator = np.random.MT19937(0)
        self.seed(0, 1, 2)

    def seed(self, python_seed: int, numpy_seed: int, torch_seed: int) -> None:
        with preserve_global_rngs():
            np.random.set_bit_generator(self.bit_generator)
            np.random.seed(numpy_seed)
            random.seed(python_seed)
            _get_torch_generator().manual_seed(torch_seed)
            self._store_state()

    @contextlib.contextmanager
    def activate(self) -> Iterator[None]:
        """Within the context, the global generators draw from and advance this state."""
        with preserve_global_rngs():
            np.random.set_bit_generator(self.bit_generator)
            random.setstate(self.python_state)
            _get_torch_generator().set_state(self.torch_state)
            yield
            self._store_state()

    def get_fingerprint(self) -> tuple[Any, ...]:
        """A value that changes whenever one of the generators is advanced or reseeded."""
        numpy_state = self.bit_generator.state["state"]
        torch_state = self.torch_state.numpy().tobytes()
        return self.python_state, numpy_state["key"].tobytes(), numpy_state["pos"], torch_state

    def _store_state(self) -> None:
        self.python_state = random.getstate()
        self.torch_state = _get_torch_generator().get_state()
