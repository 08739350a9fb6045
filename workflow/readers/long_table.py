"""Tables with one score a row: tidy CSV, JSON records, W&B's table of runs, and training logs."""

from collections.abc import Mapping, Sequence

import pandas as pd

from qladder.agents.errors import UserError
from qladder.workflow.analysis.text import format_list
from qladder.workflow.readers import pooling
from qladder.workflow.readers.headings import assign_roles, find_headings
from qladder.workflow.readers.sheet import Sheet
from qladder.workflow.readers.source import MEAN_SEED, ReadOptions, Source

Roles = Mapping[str, Sequence[str]]


def _require_roles(sheet: Sheet, roles: Roles, options: ReadOptions) -> None:
    for role in ("score", "agent", "game", "frames"):
        if role in roles or getattr(options, role, None) or (role == "frames" and "steps" in roles):
            continue
        alternatives = {"score": "", "frames": " or steps=HEADING, or give --frames"}
        raise UserError(
            f"{sheet.name} has no column called {role}; its columns are "
            f"{format_list([repr(heading[:40]) for heading in sheet.headings], 12)}. Name one with "
            f"--column {role}=HEADING{alternatives.get(role, f', or give --{role}')}."
        )


def _parse_agents(sheet: Sheet, headings: Sequence[str]) -> pd.Series:
    """Further headings qualify the name, as in `dqn lr=0.1`."""
    agents = sheet.parse_text(headings[0])
    for heading in headings[1:]:
        values = sheet.get_labels(heading).astype(str)
        agents = agents.astype(str) + (f" {heading}=" + values).where(values.ne(""), "")
    return agents


def parse_rows(sheet: Sheet, roles: Roles, options: ReadOptions) -> pd.DataFrame:
    _require_roles(sheet, roles, options)
    columns: dict[str, object] = {
        role: getattr(options, role) for role in ("agent", "game", "frames", "protocol")
    }
    for role, (heading, *_) in roles.items():
        match role:
            case "agent":
                columns[role] = _parse_agents(sheet, roles[role])
            case "seed":
                columns[role] = pooling.parse_seeds(sheet, heading)
            case "steps":
                columns["frames"] = options.convert_steps(sheet.parse_counts(heading), sheet.name)
            case "frames" | "max_frames":
                columns[role] = sheet.parse_counts(heading)
            case "score":
                columns[role] = sheet.parse_numbers(heading)
            case _:
                columns[role] = sheet.parse_text(heading)
    return pd.DataFrame({role: value for role, value in columns.items() if value is not None})


def list_unused_headings(sheet: Sheet, roles: Roles) -> list[str]:
    used = {heading for headings in roles.values() for heading in headings}
    return [heading for heading in sheet.headings if heading not in used]


def read_long_table(
    sheet: Sheet, options: ReadOptions, format_name: str = "table", is_log: bool = False
) -> Source:
    """`is_log`: the rows are in chronological order, and unused columns are other metrics."""
    roles = assign_roles(sheet.name, sheet.headings, options)
    sheet, notes = pooling.drop_summary_rows(sheet, roles)
    rows = parse_rows(sheet, roles, options)
    unused = list_unused_headings(sheet, roles)
    ignored = find_headings(unused, options.ignore_columns)
    checked = [heading for heading in unused if heading not in ignored]
    if not (is_log or options.restarts):
        pooling.reject_unlike_rows(sheet, rows, checked)
    rows = pooling.resolve_restarts(sheet, rows, is_log or "seed" not in roles, options.restarts)
    if is_log or options.restarts:
        is_current = rows["frames"] >= 0
        sheet, rows = sheet.filter_rows(is_current), rows[is_current]
        pooling.reject_unlike_rows(sheet, rows, checked)
    if not is_log:
        notes += pooling.describe_unlike_seeds(sheet, rows, checked)
    if "seed" not in roles and ("agent" in roles or sheet.has_spreads(roles["score"][0])):
        rows["seed"] = MEAN_SEED
    return Source(sheet.name, format_name, rows, roles, unused, notes, metric=roles["score"][0])
