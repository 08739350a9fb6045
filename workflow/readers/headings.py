"""The role of a table's column, from its heading."""

import re
import unicodedata
from collections.abc import Sequence

from qladder.agents.errors import UserError
from qladder.workflow.analysis.text import format_list
from qladder.workflow.readers.source import ReadOptions

# Normalised headings, in order of preference.
_SPELLINGS = {
    "agent": "agent algorithm algo method agentname",
    "game": "game env environment envid environmentname envname gamename task games",
    "seed": "seed run runnumber trial",
    "frames": "frames frame xs envframes totalframes",
    "steps": """steps step timesteps timestep envsteps envstep globalstep agentsteps ntimesteps
        totaltimesteps timetotaltimesteps""",
    "protocol": "protocol",
    "max_frames": "maxframes",
}
_SCORE = re.compile(r"score|return|reward|(^|ep)rew(mean)?$|^ys$")
# These are the score only if no heading matches `_SCORE`.
_GENERIC_SCORES = ("value", "mean")
_NORMALISED = re.compile(r"normali[sz]ed|hns")
_SPREAD_WORDS = r"std|stdev|stddev|sd|sem|se|stderr|err|error|var|variance|ci|deviation"
_STATISTIC_WORDS = rf"{_SPREAD_WORDS}|mean|avg|average|median|iqm|min|max|total|sum|count"
# A label that ends in a digit, such as `best_1`, names a run.
SUMMARY_LABEL = re.compile(
    rf"(?i)\W*(\d+%|{_STATISTIC_WORDS}|all|overall|best|superhuman|optimality|grand total)"
    r"([\W_].*)?(?<!\d)"
)
# Columns that vary between the episodes of one evaluation.
_EPISODE_HEADING = re.compile(
    r"(column|unnamed)\d+|index|(eval)?(episode|ep)(id|idx|index|number|num|no)?|hns|lives"
    r"|(episode|episodic|ep)?(length|len|duration|time)s?|episode(steps|frames)|seconds"
    r"|walltime|timestamp|date|datetime|truncated|terminated|flagged|valueestimate"
    r"|(raw|game|episode|episodic|discounted|clipped|(human)?normali[sz]ed)?(score|return|reward)"
)


def normalise_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", heading).casefold())


def is_spread(heading: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", heading).lower()
    return bool(re.search(rf"\b({_SPREAD_WORDS})\b|^\W*±", words))


def is_statistic(heading: str) -> bool:
    return bool(re.fullmatch(_STATISTIC_WORDS, normalise_heading(heading)))


def is_episode_attribute(heading: str) -> bool:
    return bool(_EPISODE_HEADING.fullmatch(normalise_heading(heading)))


def _could_be_score(heading: str) -> bool:
    name = normalise_heading(heading)
    return bool(_SCORE.search(name)) and not (_NORMALISED.search(name) or is_spread(heading))


def find_headings(headings: Sequence[str], names: Sequence[str]) -> list[str]:
    """The heading for each of `names` that has one. Case and punctuation only break ties."""
    return [
        heading
        for name in names
        for heading in [heading for heading in headings if heading == name]
        or [
            heading for heading in headings if normalise_heading(heading) == normalise_heading(name)
        ]
    ]


def find_candidates(headings: Sequence[str], options: ReadOptions) -> dict[str, list[str]]:
    """By role, the headings that could have it. `--column` overrides the known spellings."""
    chosen = {role: find_headings(headings, names) for role, names in options.columns.items()}
    chosen = {role: names for role, names in chosen.items() if names}
    excluded = find_headings(headings, options.ignore_columns)
    excluded += [name for names in chosen.values() for name in names]
    remaining = {name: normalise_heading(name) for name in headings if name not in excluded}
    candidates = {"score": list(filter(_could_be_score, remaining))}
    for role, spellings in _SPELLINGS.items():
        matches = [[name for name in remaining if remaining[name] == s] for s in spellings.split()]
        # Two step counters, such as W&B's `_step` and `global_step`, have no order of preference.
        candidates[role] = (
            [name for names in matches for name in names]
            if role == "steps"
            else next(filter(None, matches), [])
        )
    candidates |= chosen
    if "steps" in chosen:
        candidates["frames"] = []
    elif candidates["frames"] or (options.frames and not options.frames_per_step):
        candidates["steps"] = []
    return {role: candidates[role] for role in (*_SPELLINGS, "score") if candidates[role]}


def assign_roles(name: str, headings: Sequence[str], options: ReadOptions) -> dict[str, list[str]]:
    """By role, its heading in the file `name`. Only `--column agent` can give a role several."""
    roles = find_candidates(headings, options)
    if "score" not in roles and (options.agent or "agent" in roles):
        generic = [heading for heading in headings if heading not in options.ignore_columns]
        if generic := find_headings(generic, _GENERIC_SCORES):
            roles["score"] = generic
    for role, candidates in roles.items():
        if len(candidates) > 1 and len(options.columns.get(role, ())) < 2:
            raise make_ambiguity_error(name, role, candidates)
    return roles


def make_ambiguity_error(name: str, role: str, headings: Sequence[str]) -> UserError:
    return UserError(
        f"{name}: which column is the {role}: {format_list(list(map(repr, headings)), 12)}? "
        f"Choose with --column {role}=HEADING."
    )
