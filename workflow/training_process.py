"""Runs a training request in a child process, for the Python API.

Training sets process-wide options, of which some cannot be restored (the allocator's, and denormal
flushing in OpenMP's threads), and uses global generators. In a child they affect neither the
caller nor concurrent runs. multiprocessing is not used, because it imports the caller's script.
"""

import codecs
import contextlib
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from qladder.agents.errors import UserError
from qladder.workflow.single_run import TrainingRequest, train_single_run

_CHILD_SOURCE = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    f"from {__name__} import serve_request; serve_request(int(sys.argv[2]))"
)


def train_in_child_process(request: TrainingRequest) -> Path:
    """Return the run's directory. On KeyboardInterrupt, wait for a checkpoint and re-raise."""
    search_path = json.dumps([str(entry) for entry in sys.path])
    with (
        tempfile.TemporaryFile() as result_file,
        subprocess.Popen(
            [sys.executable, "-P", "-c", _CHILD_SOURCE, search_path, str(result_file.fileno())],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[result_file.fileno()],
        ) as process,
    ):
        assert process.stdin
        try:
            process.stdin.write(pickle.dumps(request))
            _forward_output(process)
        except KeyboardInterrupt:
            process.terminate()
            _forward_output(process)
            raise
        finally:
            process.kill()  # still running only after a second interrupt or an error
        result_file.seek(0)
        content = result_file.read()
    if not content:
        raise RuntimeError(f"The training process exited with status {process.returncode}.")
    result: Path | UserError = pickle.loads(content)
    if isinstance(result, UserError):
        raise result
    return result


def _forward_output(process: subprocess.Popen[bytes]) -> None:
    """Copy the child's output to `sys.stderr`, which a notebook replaces, until it exits."""
    assert process.stdout
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    while chunk := process.stdout.read(4096):
        print(decoder.decode(chunk), end="", file=sys.stderr, flush=True)
    process.wait()


def serve_request(result_descriptor: int) -> None:
    """The child's entry point: read a request from stdin, and write the result."""
    request = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_stop_when_parent_exits, daemon=True).start()
    result: Path | UserError
    with contextlib.suppress(KeyboardInterrupt), os.fdopen(result_descriptor, "wb") as result_file:
        try:
            result = train_single_run(request)
        except UserError as error:
            result = error
        pickle.dump(result, result_file)


def _stop_when_parent_exits() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns at EOF
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    os.kill(os.getpid(), signal.SIGTERM)
