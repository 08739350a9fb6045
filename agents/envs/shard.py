"""A subset of a vector's environments, and the worker process that can host it."""

import atexit
import contextlib
import multiprocessing
import signal
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import gymnasium as gym
import numpy as np

from qladder.agents.envs.external import ExternalEnv
from qladder.agents.envs.global_rngs import preserve_global_rngs
from qladder.agents.envs.resumable import Resumable
from qladder.agents.errors import UserError
from qladder.agents.types import Step

EnvFactory = Callable[[], gym.Env]
Operation = Callable[[list[Resumable], Sequence[Any]], Any]
IDLE = -1  # the action that does not step an environment
EXIT_TIMEOUT_SECONDS = 10


def reset_envs(envs: list[Resumable], seeds: Sequence[int]) -> list[tuple[np.ndarray, int]]:
    """The first observation and the action count of each environment."""
    pairs = zip(envs, seeds, strict=True)
    return [(env.reset(seed=seed)[0], int(env.action_space.n)) for env, seed in pairs]  # type: ignore[attr-defined]


def step_envs(envs: list[Resumable], actions: Sequence[int]) -> tuple[Step, dict[int, np.ndarray]]:
    """Also returns, by index, the next episode's first observation where one ended."""
    rows, reset_observations = [], {}
    for index, (env, action) in enumerate(zip(envs, actions, strict=True)):
        if action == IDLE:
            rows.append((env.observation, 0.0, False, False, False))
            continue
        observation, reward, terminated, truncated, info = env.step(action)
        rows.append(
            (observation, float(reward), terminated, truncated, info.get("life_lost", False))
        )
        if terminated or truncated:
            reset_observations[index] = env.reset()[0]
    return Step(*map(np.array, zip(*rows, strict=True))), reset_observations


def save_envs(envs: list[Resumable], _: Sequence[None]) -> list[dict[str, Any]]:
    return [env.state_dict() for env in envs]


def load_envs(envs: list[Resumable], states: Sequence[dict[str, Any]]) -> list[np.ndarray]:
    for env, state in zip(envs, states, strict=True):
        env.load_state_dict(state)
    return [env.observation for env in envs]


class Shard:
    """Environments in this process. `send` stores a request, and `receive` executes it."""

    def __init__(self, make_env: EnvFactory, count: int) -> None:
        with contextlib.ExitStack() as stack:
            self.envs = [stack.enter_context(Resumable(make_env())) for _ in range(count)]
            self.close = stack.pop_all().close
        self.is_external = isinstance(self.envs[0].env, ExternalEnv)

    def send(self, operation: Operation, arguments: Sequence[Any]) -> None:
        self.request = operation, arguments

    def receive(self) -> Any:
        operation, arguments = self.request
        if not self.is_external:
            return operation(self.envs, arguments)
        with preserve_global_rngs():
            return operation(self.envs, arguments)


class WorkerShard:
    """A `Shard` in a worker process, which executes a request as soon as it is sent."""

    def __init__(self, make_env: EnvFactory, count: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, child_connection = context.Pipe()
        self.process = context.Process(target=_serve, args=(child_connection, make_env, count))
        with child_connection:
            self.process.start()
        atexit.register(self.close)  # otherwise multiprocessing would wait forever at exit

    def send(self, operation: Operation, arguments: Sequence[Any]) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` reports a dead worker
            self.connection.send((operation, arguments))

    def receive(self) -> Any:
        try:
            result = self.connection.recv()
        except (EOFError, OSError):
            self.close()
            raise UserError(_describe_exit(self.process.pid, self.process.exitcode or 0)) from None
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        atexit.unregister(self.close)
        self.connection.close()
        self.process.join(EXIT_TIMEOUT_SECONDS)
        self.process.kill()
        self.process.join()


def _describe_exit(pid: int | None, exit_code: int) -> str:
    cause = f"exited with status {exit_code}"
    if exit_code < 0:
        cause = f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    if exit_code == -signal.SIGKILL:
        cause += ", possibly for lack of memory"
    return (
        f"Environment worker {pid} {cause}. "
        "Repeat the command to continue from the last checkpoint, if there is one."
    )


def _serve(connection: Connection, make_env: EnvFactory, count: int) -> None:
    # The trainer needs its workers to write a checkpoint. They exit when the connection closes.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    shard = None
    with contextlib.suppress(EOFError, ConnectionError), contextlib.ExitStack() as stack:
        while True:
            request = connection.recv()
            try:
                if shard is None:  # constructed here so that a failure is sent as a response
                    shard = stack.enter_context(contextlib.closing(Shard(make_env, count)))
                shard.send(*request)
                result = shard.receive()
            except UserError as error:
                result = UserError(str(error))
            except Exception:  # sent as text, because not every exception can be pickled
                details = traceback.format_exc().rstrip()
                result = RuntimeError(f"Exception in an environment worker:\n{details}")
            connection.send(result)
