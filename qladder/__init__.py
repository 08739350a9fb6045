"""Value-based Atari agents from DQN to Agent57. docs/python-api.md describes these functions."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qladder.workflow.api import (
        Run,
        StudyResults,
        UserError,
        compare,
        load,
        load_results,
        train,
    )

__version__ = "0.1.0"
__all__ = ["Run", "StudyResults", "UserError", "compare", "load", "load_results", "train"]


def __getattr__(name: str) -> Any:
    """Import the API on first use, so that the CLI starts without pandas."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from qladder.workflow import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
