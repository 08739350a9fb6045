"""A run's connection to the device server, and proxies for its components there.

The process of a run that uses the server creates no CUDA context.
"""

import contextlib
import mmap
import os
import pickle
import platform
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any

import numpy as np
import torch

from qladder import __version__
from qladder.agents.backends.cuda_graph import Outputs, PendingOutputs
from qladder.agents.backends.packing import (
    PackedWriter,
    compute_packed_size,
    convert_to_tensors,
    move_to_device,
)
from qladder.agents.config import compute_digest
from qladder.agents.errors import DeviceServerError
from qladder.agents.files import report_write_errors
from qladder.agents.gpus import VISIBLE_DEVICES_VARIABLE
from qladder.agents.locks import acquire_lock
from qladder.agents.source_digest import compute_source_digest, list_agent_source_files

SHARED_MEMORY_DIRECTORY = Path("/dev/shm")


class DeviceClient(contextlib.AbstractContextManager):
    """Connects to this host's server for `device_name`, and starts it if none is running.

    At most one request is outstanding, so the client is also the `PendingOutputs` of a launch.
    """

    def __init__(self, directory: Path, device_name: str) -> None:
        identity = platform.node(), os.environ.get(VISIBLE_DEVICES_VARIABLE), device_name
        code = __version__, sys.executable, compute_source_digest(list_agent_source_files())
        path = directory / compute_digest([identity, code])
        self.log_path = path.with_suffix(".log")
        with acquire_lock(path.with_suffix(".lock"), blocking=True) or contextlib.nullcontext():
            self.connection = _connect_or_start(path.with_suffix(".sock"), device_name)

    def __exit__(self, *exception: object) -> None:
        self.connection.close()

    def request(self, *message: Any, descriptor: int | None = None) -> Any:
        self.send(*message, descriptor=descriptor)
        return self.receive()

    def send(self, *message: Any, descriptor: int | None = None) -> None:
        with self._report_disconnection():
            self.connection.send_bytes(pickle.dumps(message))
            if descriptor is not None:
                send_handle(self.connection, descriptor, 0)

    def receive(self) -> Any:
        with self._report_disconnection():
            reply = pickle.loads(self.connection.recv_bytes())
        if isinstance(reply, Exception):
            raise reply
        return reply

    def is_ready(self) -> bool:
        return self.connection.poll()

    def fetch(self) -> Outputs:
        return {
            name: np.frombuffer(bytearray(data), np.float32).reshape(shape)
            for name, shape, data in self.receive()
        }

    @contextlib.contextmanager
    def _report_disconnection(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError):
            raise DeviceServerError(
                f"The device server exited; see {self.log_path}. "
                "Repeat the command to resume from the last checkpoint."
            ) from None


class RemoteComponent:
    """A proxy for the server's `Learner`, `ActingPolicy` or `IntrinsicReward`."""

    def __init__(self, client: DeviceClient, name: str) -> None:
        self.client, self.name = client, name
        self.channels: dict[tuple[int, ...], tuple[int, PackedWriter]] = {}
        self.evaluation_proxy: RemoteComponent | None = None

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda *arguments: self.client.request("call", self.name, method, arguments)

    def copy_for_evaluation(self, env_count: int) -> "RemoteComponent":
        name = f"evaluation_{self.name}"
        self.client.request("create", name, self.name, "copy_for_evaluation", (env_count,))
        # One proxy serves every evaluation, so that its shared memory is allocated once.
        self.evaluation_proxy = self.evaluation_proxy or RemoteComponent(self.client, name)
        return self.evaluation_proxy

    def launch(self, *arguments: Any, **options: Any) -> PendingOutputs:
        """`arguments` go through shared memory. The last one's shape must determine the others'."""
        shape = arguments[-1].shape
        if shape not in self.channels:
            self.channels[shape] = self._open_channel(arguments)
        channel, writer = self.channels[shape]
        writer.write(arguments)
        self.client.send("launch", channel, options)
        return self.client

    def _open_channel(self, arguments: tuple[Any, ...]) -> tuple[int, PackedWriter]:
        with tempfile.TemporaryFile(dir=SHARED_MEMORY_DIRECTORY) as file:
            with report_write_errors(SHARED_MEMORY_DIRECTORY):
                os.posix_fallocate(file.fileno(), 0, compute_packed_size(arguments))
            buffer = torch.frombuffer(mmap.mmap(file.fileno(), 0), dtype=torch.uint8)
            message = (
                "open_channel",
                self.name,
                move_to_device(convert_to_tensors(arguments), "meta"),
            )
            channel = self.client.request(*message, descriptor=file.fileno())
        return channel, PackedWriter(buffer, arguments)


def _connect_or_start(path: Path, device_name: str) -> Connection:
    client = socket.socket(socket.AF_UNIX)
    try:
        client.connect(str(path))
    except (FileNotFoundError, ConnectionRefusedError):
        path.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as listener, path.with_suffix(".log").open("a") as log:
            listener.bind(str(path))
            path.chmod(0o600)  # before listening: the server unpickles what it receives
            listener.listen()
            module, descriptor = "qladder.agents.backends.device_server", listener.fileno()
            # In its own session it outlives a Ctrl-C, so that the runs can checkpoint.
            subprocess.Popen(
                [sys.executable, "-m", module, device_name, str(descriptor)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[descriptor],
                start_new_session=True,
            )
            client.connect(str(path))
    return Connection(client.detach())
