"""Users' code, named as `module:callable`: loading it, and hashing its source."""

import ast
import hashlib
import importlib.util
import pkgutil
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from qladder.agents.errors import UserError


def is_plugin(name: object) -> bool:
    return bool(re.fullmatch(r"[^\W\d]\w*(\.\w+)*:\w+(\.\w+)*", str(name)))


@cache
def is_user_code(name: str) -> bool:
    """True for a plug-in other than one of torch's own optimisers."""
    return is_plugin(name) and not re.fullmatch(r"torch\.optim:[A-Z][A-Za-z]*", name)


def load_plugin(name: str) -> Any:
    if not name.startswith(("qladder.", "torch.")):
        _add_working_directory_to_path()
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise UserError(f"Cannot load {name}: {error}.") from error


def compute_plugin_digest(names: list[str]) -> str | None:
    """Hash the source of these plug-ins and of every non-library module that they import."""
    sources = [_read_sources(name, Path.cwd()) for name in names]
    return hashlib.sha256(repr(sources).encode()).hexdigest()[:16] if names else None


def clear_source_cache() -> None:
    """Make the next digest read the files again."""
    _read_sources.cache_clear()


def mentions_name(plugin: str, name: str) -> bool:
    """Whether `name` occurs as a word in the source of `plugin` or of a module that it imports."""
    pattern = re.compile(rf"\b{re.escape(name)}\b")
    return any(pattern.search(source) for _, source in _read_sources(plugin, Path.cwd()))


def _add_working_directory_to_path() -> None:
    """First, as `python -m` does, so that qladder's `agents` directory cannot shadow a user's."""
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))


@cache
def _read_sources(name: str, working_directory: Path) -> list[tuple[str, str]]:
    """(module, source) pairs. Parses instead of importing, so a dry run does not load torch."""
    _add_working_directory_to_path()
    module, _, attribute = name.partition(":")
    plugin_root = _find_import_root(module)
    if plugin_root is None:
        raise UserError(
            f"Cannot find the module of {name}. Put it in the working directory, or install it."
        )
    sources: dict[str, str] = {}
    pending = [module]
    while pending:
        current = pending.pop()
        if not current or current in sources:
            continue
        is_own_package = current.partition(".")[0] == module.partition(".")[0]
        root = plugin_root if is_own_package else _find_user_root(current, working_directory)
        if not root or not (file := _find_module_file(root, current)):
            continue
        parent = current.rpartition(".")[0]
        package = current if file.stem == "__init__" else parent
        try:
            sources[current], imports = _parse_module(file.read_bytes(), file, package)
        except SyntaxError as error:
            raise UserError(f"Cannot read {name}: {error}.") from None
        pending += [parent, *imports]
    if not re.search(rf"\b{attribute.partition('.')[0]}\b|import \*", f"_ {sources[module]}"):
        raise UserError(f"Cannot find {attribute!r} in {_find_module_file(plugin_root, module)}.")
    return sorted(sources.items())


def _parse_module(content: bytes, file: Path, package: str) -> tuple[str, list[str]]:
    """The source without comments and layout, and the modules that it may import."""
    tree = ast.parse(content, file)
    return ast.unparse(tree), list(_iterate_imports(tree, package))


def _find_import_root(module: str) -> Path | None:
    """The directory from which `module` would be imported."""
    top_level = module.partition(".")[0]
    spec = None if top_level == "__main__" else importlib.util.find_spec(top_level)
    roots = [Path(entry) for entry in sys.path]
    if spec and spec.origin and spec.has_location:
        roots = [Path(spec.origin).parents[bool(spec.submodule_search_locations)]]
    return next((root for root in roots if _find_module_file(root, module)), None)


def _find_user_root(module: str, working_directory: Path) -> Path | None:
    """The import root of `module`, unless it belongs to Python, qladder or an installed library."""
    top_level = module.partition(".")[0]
    if top_level == "qladder" or top_level in sys.stdlib_module_names:
        return None
    root = _find_import_root(module)
    return root if root and (root == working_directory or not _is_library_root(root)) else None


@cache
def _is_library_root(root: Path) -> bool:
    return root.name.endswith("-packages") or any(root.glob("*.dist-info"))


def _find_module_file(root: Path, module: str) -> Path | None:
    stem = root.joinpath(*module.split("."))
    return next(filter(Path.is_file, (stem / "__init__.py", Path(f"{stem}.py"))), None)


def _iterate_imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
