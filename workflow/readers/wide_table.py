"""Tables with several scores a row: a column per agent, game or seed, or per run of a W&B chart."""

import re
from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from qladder.agents.envs.games import is_atari_game
from qladder.agents.errors import UserError
from qladder.workflow.readers import headings as heading_rules
from qladder.workflow.readers.long_table import Roles, list_unused_headings, read_long_table
from qladder.workflow.readers.names import get_game_id
from qladder.workflow.readers.sheet import Sheet
from qladder.workflow.readers.source import MEAN_SEED, ReadOptions, Source

_MISSING_CELL = r"(?i)\s*(|[-\u2013\u2014]+|n/?a|nan|missing)\s*"
_NUMBER_PREFIX = r"\s*[-+\u2212]?[.,]?\d"
_NOT_AN_AGENT = r"random(play|agent)?|(average)?human(expert)?|(column|unnamed)\d+|index|id|rank"
_SEED_HEADING = r"(?i)(?:seed|run|trial)?[ _#-]*(\d+)"
_CLEANRL_RUN = r"(?P<game>.+?)__(?P<agent>.+)__(?P<seed>\d+)__\d+"
_WANDB_NOTE = (
    "A W&B chart's default Step counts calls of wandb.log, which need not be environment steps. "
    "Its export may also be sampled or smoothed."
)


def _has_numbers(sheet: Sheet, heading: str) -> bool:
    return any(re.match(_NUMBER_PREFIX, cell) for cell in sheet.cells[heading].array)


def _read_columns(
    sheet: Sheet,
    roles: Roles,
    labels: Mapping[str, Mapping[str, str]],
    options: ReadOptions,
    format_name: str,
) -> Source:
    """Stack the columns that are keys of `labels`, each labelled with its values by role."""
    # Unused text columns stay, so that rows which differ in them are not averaged.
    unused = list_unused_headings(sheet, roles)
    numeric = [name for name in unused if " - " in name or _has_numbers(sheet, name)]
    shared = sheet.cells.drop(columns=numeric)
    cells = pd.concat(
        shared.assign(score=sheet.cells[heading], **values) for heading, values in labels.items()
    )
    stacked = replace(sheet, cells=cells.astype(object))
    stacked = stacked.filter_rows(~cells["score"].str.fullmatch(_MISSING_CELL))
    added_roles = ["score", *next(iter(labels.values()))]
    columns = {role: names for role, names in options.columns.items() if role not in added_roles}
    source = read_long_table(stacked, replace(options, columns=columns), format_name)
    used = {**roles, "score": list(labels)}
    return replace(source, used_columns=used, ignored_columns=list_unused_headings(sheet, used))


def _list_score_headings(sheet: Sheet, roles: Roles, options: ReadOptions) -> list[str]:
    ignored = heading_rules.find_headings(sheet.headings, options.ignore_columns)
    return [
        heading
        for heading in list_unused_headings(sheet, roles)
        if heading not in ignored
        and not heading_rules.is_spread(heading)
        and not heading_rules.is_statistic(heading)
        and not re.fullmatch(_NOT_AN_AGENT, heading_rules.normalise_heading(heading))
        and _has_numbers(sheet, heading)
    ]


def read_wide_table(sheet: Sheet, options: ReadOptions) -> Source | None:
    """None if the table has a score column, or its headings are not agents, games or seeds."""
    roles = heading_rules.find_candidates(sheet.headings, options)
    if "score" in roles:
        return None
    first_column = sheet.get_labels(sheet.headings[0]).unique()[:3]
    if "game" not in roles and any(is_atari_game(get_game_id(cell)) for cell in first_column):
        roles["game"] = sheet.headings[:1]
        options = replace(options, columns={**options.columns, "game": roles["game"]})
    headings = _list_score_headings(sheet, roles, options)
    seeds = {heading: re.fullmatch(_SEED_HEADING, heading) for heading in headings}
    # Numeric columns can also be the metrics of one agent, which `--column score` chooses from.
    if len(headings) == 1:
        unused = list_unused_headings(sheet, roles)
        is_numeric = all(_has_numbers(sheet, heading) for heading in unused)
        has_agent_columns = not options.agent and roles.keys() == {"game"} and is_numeric
    else:
        has_agent_columns = bool(headings) and (not options.agent or roles.keys() == {"game"})
    if "seed" not in roles and headings and all(seeds.values()):
        role, names = "seed", {heading: match[1] for heading, match in seeds.items() if match}
    elif "game" not in roles and any(is_atari_game(get_game_id(name)) for name in headings):
        role, names = "game", dict(zip(headings, headings, strict=True))
    elif "agent" not in roles and roles and has_agent_columns:
        role, names = "agent", dict(zip(headings, headings, strict=True))
    else:
        return None
    for heading in headings:
        if heading.endswith("'") and heading[:-1] in headings:
            raise UserError(f"{sheet.name}: two columns are called {heading[:-1]!r}. Rename one.")
    labels = {heading: {role: name} for heading, name in names.items()}
    return _read_columns(sheet, roles, labels, options, f"table with a column per {role}")


def is_wandb_chart(sheet: Sheet) -> bool:
    return any(" - " in heading and heading.endswith("__MIN") for heading in sheet.headings)


def _label_wandb_runs(runs: list[str], options: ReadOptions) -> list[dict[str, str]]:
    """A group, such as `lr: 0.1`, is a mean. Other runs are seeds only of a named agent."""
    matches = [re.fullmatch(_CLEANRL_RUN, run) for run in runs]
    labels = [match.groupdict() for match in matches if match]
    if len({tuple(label.values()) for label in labels}) == len(runs):
        return labels
    if any(": " in run for run in runs):
        return [{"agent": run, "seed": MEAN_SEED} for run in runs]
    if options.agent:
        return [{"seed": run} for run in runs]
    return [{"agent": run, "seed": "0"} for run in runs]


def read_wandb_chart(sheet: Sheet, options: ReadOptions) -> Source:
    """The first column is the x axis. The others are `RUN - METRIC`, with `__MIN` and `__MAX`."""
    runs_by_metric: dict[str, dict[str, str]] = {}
    for heading in sheet.headings[1:]:
        run, _, metric = heading.rpartition(" - ")
        if run and not re.search(r"^_step$|__(MIN|MAX)'*$", metric):
            if metric.endswith("'"):
                raise UserError(f"{sheet.name}: two runs are called {run!r}. Rename one.")
            runs_by_metric.setdefault(metric, {})[heading] = run
    metrics = list(runs_by_metric)
    metrics = heading_rules.find_headings(metrics, options.columns.get("score", ())) or metrics
    if len(metrics) != 1:
        raise heading_rules.make_ambiguity_error(sheet.name, "score", metrics)
    runs = runs_by_metric[metrics[0]]
    labels = dict(zip(runs, _label_wandb_runs(list(runs.values()), options), strict=True))
    roles = heading_rules.find_candidates(sheet.headings[:1], replace(options, frames=None))
    if not roles.keys() & {"frames", "steps"}:
        raise UserError(
            f"{sheet.name}: the x axis is {sheet.headings[0]!r}. If that counts steps or frames, "
            "name it with --column steps=HEADING or frames=HEADING."
        )
    source = _read_columns(sheet, roles, labels, replace(options, frames=None), "W&B chart")
    used = {**roles, "score": metrics}
    return replace(source, used_columns=used, notes=[_WANDB_NOTE], metric=metrics[0])
