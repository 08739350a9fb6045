"""Calling a function of fixed-shape tensors on the device. On CUDA it is replayed as a graph."""

import contextlib
import gc
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from qladder.agents.backends.packing import (
    PackedWriter,
    compute_packed_size,
    convert_to_tensors,
    list_leaves,
    view_packed,
)

# Libraries initialise themselves in their first calls, which a graph must not record.
WARMUP_CALL_COUNT = 3

TensorFunction = Callable[..., dict[str, Tensor]]
Outputs = dict[str, np.ndarray]


class PendingOutputs(Protocol):
    """The result of a device function. It must be fetched before the function's next call."""

    def is_ready(self) -> bool: ...

    def fetch(self) -> Outputs:
        """Blocks until the outputs are ready."""


class ReadyOutputs(NamedTuple):
    tensors: dict[str, Tensor]

    def is_ready(self) -> bool:
        return True

    def fetch(self) -> Outputs:
        return {name: tensor.numpy() for name, tensor in self.tensors.items()}


class GraphCaptureWarning(UserWarning):
    """A function cannot be captured, and runs more slowly without a graph."""


def wrap_device_function(
    function: TensorFunction, device: torch.device, name: str
) -> Callable[..., PendingOutputs]:
    """The result takes nested tuples of CPU tensors or arrays."""
    if device.type == "cuda":
        return CudaGraphFunction(function, device, name)
    return lambda *arguments: ReadyOutputs(function(*convert_to_tensors(arguments)))


@contextlib.contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Destroying an unreachable graph during a capture is a CUDA error."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class CudaGraphFunction:
    """One graph launch copies the arguments in, runs `function`, and copies the outputs out.

    If the first call's arguments are packed views of pinned memory, as in the device server, every
    call must pass those same views, and they are read in place.
    """

    def __init__(self, function: TensorFunction, device: torch.device, name: str) -> None:
        self.function, self.device, self.name = function, device, name
        self.call_count = 0
        self.graph: torch.cuda.CUDAGraph | None = None
        # The default stream cannot capture. Any other must, because a graph uses the cuBLAS
        # workspace of its capture stream, which concurrent graphs must not share.
        self.capture_stream = torch.cuda.current_stream(device)
        if self.capture_stream == torch.cuda.default_stream(device):
            self.capture_stream = torch.cuda.Stream(device)
        self.completion_event = torch.cuda.Event()
        self.input_writer: PackedWriter | None = None
        self.host_outputs: dict[str, Tensor] = {}

    def __call__(self, *arguments: Any) -> PendingOutputs:
        if not self.call_count:
            self._allocate_inputs(arguments)
        if self.input_writer:
            self.completion_event.synchronize()
            self.input_writer.write(arguments)
        if self.call_count == WARMUP_CALL_COUNT:
            self._capture()
        self.call_count += 1
        if self.graph is None:
            with self._use_capture_stream():
                self._run()
        else:
            self.graph.replay()
        self.completion_event.record()
        return self

    def is_ready(self) -> bool:
        return self.completion_event.query()

    def fetch(self) -> Outputs:
        self.completion_event.synchronize()
        return {name: array.copy() for name, array in self.output_arrays.items()}

    def _allocate_inputs(self, arguments: tuple[Any, ...]) -> None:
        size, first = compute_packed_size(arguments), list_leaves(arguments)[0]
        if isinstance(first, Tensor) and first.is_pinned():
            self.host_input = torch.empty(0, dtype=torch.uint8).set_(first.untyped_storage())
        else:
            self.host_input = torch.empty(size, dtype=torch.uint8, pin_memory=True)
            self.input_writer = PackedWriter(self.host_input, arguments)
        self.device_input = torch.empty(size, dtype=torch.uint8, device=self.device)
        self.static_arguments = view_packed(self.device_input, arguments)

    def _run(self) -> None:
        self.device_input.copy_(self.host_input, non_blocking=True)
        outputs = self.function(*self.static_arguments)
        if not self.host_outputs:
            for name, output in outputs.items():
                buffer = torch.empty(output.shape, dtype=output.dtype, pin_memory=True)
                self.host_outputs[name] = buffer
            self.output_arrays = {name: host.numpy() for name, host in self.host_outputs.items()}
        for name, output in outputs.items():
            self.host_outputs[name].copy_(output, non_blocking=True)

    @contextlib.contextmanager
    def _use_capture_stream(self) -> Iterator[None]:
        caller_stream = torch.cuda.current_stream(self.device)
        self.capture_stream.wait_stream(caller_stream)
        with torch.cuda.stream(self.capture_stream):
            yield
        caller_stream.wait_stream(self.capture_stream)

    def _capture(self) -> None:
        """A capture executes nothing, so a failed one leaves the weights unchanged."""
        graph = torch.cuda.CUDAGraph()
        try:
            with (
                self._use_capture_stream(),
                _pause_garbage_collection(),
                torch.cuda.graph(graph, stream=self.capture_stream),
            ):
                self._run()
            self.graph = graph
        except RuntimeError as error:
            cause = str(error.__context__ or error).partition("\n")[0]
            message = f"No CUDA graph for {self.name}, which will be slower: {cause}"
            warnings.warn(message, GraphCaptureWarning, stacklevel=1)
