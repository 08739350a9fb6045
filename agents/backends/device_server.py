"""One process that holds the device components of many runs.

Processes take turns on a GPU, but the streams of one process overlap. Each run has its own
networks, stream, graphs and generator, so its result does not depend on the other runs. The server
has one thread, which launches each request and replies once the run's stream has completed it.

Usage: python -m qladder.agents.backends.device_server DEVICE LISTENING_SOCKET_DESCRIPTOR
"""

import contextlib
import gc
import mmap
import os
import pickle
import selectors
import signal
import socket
import sys
import traceback
from functools import cache, partial
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any

import torch

from qladder.agents.backends.cuda_graph import PendingOutputs
from qladder.agents.backends.packing import move_to_device, view_packed
from qladder.agents.build import build_device_components
from qladder.agents.config import Config
from qladder.agents.errors import UserError
from qladder.agents.training.hardware import Hardware
from qladder.agents.training.noise import seed_initialisation
from qladder.agents.types import Spaces

IDLE_TIMEOUT_SECONDS = 10

find_hardware = cache(partial(Hardware.find, threads=1))
# Torch cycles through 32 streams, so a new one could be that of a live run.
_free_streams: list[torch.cuda.Stream] = []


class Session:
    """One run's connection and device state. A request names one of the `handle_` methods."""

    def __init__(self, connection: Connection, device: torch.device) -> None:
        self.connection, self.device = connection, device
        self.components: dict[str, Any] = {}
        self.channels: list[tuple[str, tuple[Any, ...]]] = []  # a component and its arguments
        self.cleanup = contextlib.ExitStack()
        self.is_cuda = device.type == "cuda"
        if self.is_cuda:
            self.stream = _free_streams.pop() if _free_streams else torch.cuda.Stream()
            self.default_generator = torch.cuda.default_generators[torch.cuda.current_device()]
            self.generator = self.default_generator.clone_state()

    def serve_request(self) -> PendingOutputs | None:
        """Reply to the next request, unless it is a launch: return that one's pending outputs."""
        operation, *arguments = pickle.loads(self.connection.recv_bytes())
        if self.is_cuda:
            torch.cuda.set_stream(self.stream)
            self.default_generator.graphsafe_set_state(self.generator)
        try:
            result = getattr(self, f"handle_{operation}")(*arguments)
            if operation == "launch":
                return result
            result = move_to_device(result, "cpu")
        except UserError as error:
            result = error
        except Exception:
            result = RuntimeError(f"In the device server:\n{traceback.format_exc()}")
            if self.is_cuda:
                torch.cuda.synchronize()  # raises, and ends the server, if the context is lost
        self.connection.send_bytes(pickle.dumps(result))
        return None

    def send_outputs(self, pending_outputs: PendingOutputs) -> None:
        """As float32 bytes, because pickling a small array takes longer than a launch."""
        outputs = pending_outputs.fetch().items()
        message = [(name, array.shape, array.tobytes()) for name, array in outputs]
        self.connection.send_bytes(pickle.dumps(message))

    def close(self) -> None:
        self.connection.close()
        if self.is_cuda:
            self.stream.synchronize()
        self.components.clear()
        self.channels.clear()
        gc.collect()
        self.cleanup.close()
        if self.is_cuda:
            torch.cuda.empty_cache()
            _free_streams.append(self.stream)

    def handle_describe(self, precision: str) -> tuple[torch.dtype, dict[str, Any]]:
        hardware = find_hardware(str(self.device), precision)
        return hardware.dtype, hardware.describe()

    def handle_build(
        self, config: Config, spaces: Spaces, dtype: torch.dtype, holds_tiles: bool
    ) -> None:
        with seed_initialisation(config, self.device):
            components = build_device_components(config, spaces, self.device, dtype, holds_tiles)
        self.components = components._asdict()

    def handle_call(self, name: str, method: str, arguments: tuple[Any, ...]) -> Any:
        return getattr(self.components[name], method)(*arguments)

    def handle_create(self, new_name: str, *call: Any) -> None:
        """Keep the result of a call as the component `new_name`."""
        self.components[new_name] = self.handle_call(*call)

    def handle_open_channel(self, name: str, templates: tuple[Any, ...]) -> int:
        """Map the shared memory in which the client will write the arguments of a launch."""
        with os.fdopen(recv_handle(self.connection), "r+b") as file:
            buffer = torch.frombuffer(mmap.mmap(file.fileno(), 0), dtype=torch.uint8)
        if self.is_cuda:
            runtime = torch.cuda.cudart()
            torch.cuda.check_error(runtime.cudaHostRegister(buffer.data_ptr(), len(buffer), 0))
            self.cleanup.callback(lambda: runtime.cudaHostUnregister(buffer.data_ptr()))
        self.channels.append((name, view_packed(buffer, templates)))
        return len(self.channels) - 1

    def handle_launch(self, channel: int, options: dict[str, Any]) -> PendingOutputs:
        name, arguments = self.channels[channel]
        return self.components[name].launch(*arguments, **options)


def serve(listener: socket.socket, device: torch.device) -> None:
    """Serve until no run has been connected for `IDLE_TIMEOUT_SECONDS`."""
    selector = selectors.DefaultSelector()
    selector.register(listener, selectors.EVENT_READ)
    in_flight: dict[Session, PendingOutputs] = {}

    def close_session(session: Session) -> None:
        selector.unregister(session.connection)
        in_flight.pop(session, None)
        session.close()

    while True:
        events = selector.select(0 if in_flight else IDLE_TIMEOUT_SECONDS)
        if not events and len(selector.get_map()) == 1:
            return
        for key, _ in events:
            if (session := key.data) is None:
                session = Session(Connection(listener.accept()[0].detach()), device)
                selector.register(session.connection, selectors.EVENT_READ, session)
                continue
            try:
                if (pending_outputs := session.serve_request()) is not None:
                    in_flight[session] = pending_outputs
            except (EOFError, OSError):
                close_session(session)
        for session in [each for each, outputs in in_flight.items() if outputs.is_ready()]:
            try:
                session.send_outputs(in_flight.pop(session))
            except OSError:
                close_session(session)


def main() -> None:
    # SLURM signals every process of a job, and the runs need the server to checkpoint.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    device_name, descriptor = sys.argv[1:]
    # With the default of 8 hardware queues, further streams would wait behind each other.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    hardware = find_hardware(device_name, "float32")
    gc.freeze()  # a collection then skips the libraries' objects, and stalls no run
    with hardware.configure_process():
        serve(socket.socket(fileno=int(descriptor)), hardware.device)


if __name__ == "__main__":
    main()
