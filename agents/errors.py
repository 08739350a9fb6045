"""Errors caused by invalid input or environment. The CLI prints them without a traceback."""

import contextlib
import difflib
import os
import signal
import sys
from collections.abc import Iterable, Iterator


class UserError(Exception):
    """The message names the cause and the fix, in one or two lines."""


def make_unknown_name_error(
    kind: str, name: object, known_names: Iterable[str], hint: str = ""
) -> UserError:
    """Return an error for a `name` that is not in `known_names`, with the closest matches."""
    choices = sorted(known_names)
    lowercase_name = str(name).lower()
    matches = [choice for choice in choices if choice.endswith(f".{lowercase_name}")]
    matches = matches or difflib.get_close_matches(lowercase_name, choices, n=2)
    if matches:
        hint = f"Did you mean {' or '.join(map(repr, matches))}?"
    return UserError(
        f"Unknown {kind} {name!r}. {hint or 'Choose from ' + ', '.join(choices) + '.'}"
    )


class DivergedError(UserError):
    """`what` names the quantity, such as "the loss at frame 1,000"."""

    def __init__(self, what: str, details: str = "") -> None:
        super().__init__(what, details)  # as arguments, so that the error can be pickled
        self.what, self.details = what, details

    def __str__(self) -> str:
        return (
            f"Training diverged: {self.what} is NaN, infinite or implausibly large. "
            f"Lower optimiser.learning_rate or set optimiser.clip_norm. {self.details}"
        ).rstrip()


class DeviceServerError(UserError):
    """The connection to the device server was lost."""


class StoppedError(UserError):
    def __init__(self, frames: int) -> None:
        super().__init__(frames)
        self.frames = frames

    def __str__(self) -> str:
        return f"Stopped and saved at frame {self.frames:,}. Repeat the command to resume."


@contextlib.contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Print a `UserError` as one line, and exit silently if the reader of stdout has exited."""
    try:
        yield
        sys.stdout.flush()
    except UserError as error:
        print(f"qladder: {error}", file=sys.stderr)
        sys.exit(1)
    except BrokenPipeError:
        # Python flushes stdout again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
