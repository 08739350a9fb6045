"""Detecting edits of qladder's own code, so that results of other code are never reused.

source_digests.json records the digest of each group of source files as released. Where the actual
digest differs, it becomes part of the hash of the runs or tables that those files compute.
"""

import ast
import hashlib
import json
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

AGENTS_DIRECTORY = Path(__file__).parent
RECORDED_DIGESTS_PATH = AGENTS_DIRECTORY / "source_digests.json"


def list_agent_source_files() -> tuple[Path, ...]:
    return tuple(sorted(AGENTS_DIRECTORY.rglob("[!.]*.py")))


@cache
def find_source_edit(group: str, paths: tuple[Path, ...]) -> str | None:
    """The digest of `paths`, or None if it equals the one recorded for `group`."""
    digest = compute_source_digest(paths)
    return None if digest == json.loads(RECORDED_DIGESTS_PATH.read_bytes()).get(group) else digest


@cache
def find_agent_source_edit() -> str | None:
    return find_source_edit("agents", list_agent_source_files())


def compute_source_digest(paths: Iterable[Path]) -> str:
    """Independent of comments, docstrings, layout and the Python version."""
    tokens = [token for path in paths for token in _serialize(ast.parse(path.read_bytes(), path))]
    return hashlib.sha256(" ".join(tokens).encode()).hexdigest()[:16]


def _serialize(tree: ast.AST) -> Iterator[str]:
    """Unlike `ast.dump`, omits empty fields, of which each Python version adds some."""
    pending: list[object] = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.AST):
            fields = [(n, v) for n, v in ast.iter_fields(node) if v or n == "value"]
            yield f"{type(node).__name__}({','.join(name for name, _ in fields)})"
            pending += [value for _, value in fields]
        elif isinstance(node, list):
            items = [item for item in node if not _is_docstring(item)]
            yield str(len(items))
            pending += items
        else:
            yield ascii(node)


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
