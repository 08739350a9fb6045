"""The Snakefile's uses of Snakemake's private API, each tested in test_snakemake.py."""

import atexit
import os
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from qladder.workflow.studies.study_yaml import parse_overrides
from qladder.workflow.study import Study

MAX_DRY_RUN_JOB_COUNT = 500  # for each rule
_RULE_NAMES_BY_SUFFIX = {"json": "rescore", "csv": "toy"}


def load_requested_study(workflow: Any) -> Study | None:
    """The study of `--configfile` and `--config`, from their text.

    Snakemake's `config` has merged them and converted their values. A submitted job gets None: it
    never loads the study, which may have changed since its submission.
    """
    if not workflow.is_main_process:
        return None
    settings = workflow.config_settings
    return Study.load(settings.configfiles, parse_overrides(settings.config_args))


def limit_dry_run_inputs(workflow: Any, paths: list[str]) -> list[str]:
    """`paths`, or in a dry run of a large study only enough of them to give the same outcome.

    Snakemake takes about a millisecond to build and print each job. `--verbose` keeps them all.
    Of the existing inputs, only the newest can trigger a job. Call this in an input function.
    """
    if len(paths) <= MAX_DRY_RUN_JOB_COUNT or not workflow.dryrun:
        return paths
    if workflow.output_settings.verbose:
        return paths
    existing_paths, absent_paths = [], defaultdict(list)
    for path in paths:
        if Path(path).exists():
            existing_paths.append(path)
        else:
            rule_name = _RULE_NAMES_BY_SUFFIX.get(path.rpartition(".")[2], "train")
            absent_paths[rule_name].append(path)
    kept_paths = [max(existing_paths, key=os.path.getmtime)] if existing_paths else []
    for rule_name, rule_paths in absent_paths.items():
        kept_paths += rule_paths[:MAX_DRY_RUN_JOB_COUNT]
        if len(rule_paths) > MAX_DRY_RUN_JOB_COUNT:
            notice = (
                f"qladder: the study has {len(rule_paths):,} {rule_name} jobs to run. This dry run "
                f"lists and counts only {MAX_DRY_RUN_JOB_COUNT}. Add --verbose for all."
            )
            atexit.register(print, notice, file=sys.stderr)  # after Snakemake's own counts
    return kept_paths


def force_rule(workflow: Any, rule_name: str) -> None:
    """Act as `--forcerun rule_name`.

    Snakemake ignores a missing input of an existing output, and its other triggers depend on
    `--rerun-triggers` and on the metadata in .snakemake.
    """
    rule = workflow.get_rule(rule_name)

    def mark_as_forced(wildcards: Any) -> list[str]:
        workflow.dag.forcerules.add(rule)
        return []

    rule.set_input(mark_as_forced)  # the DAG exists only once input functions are called
