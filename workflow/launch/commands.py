"""`qladder run`, `train-many`, `plan` and `status`. Slow imports are deferred."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from qladder.workflow.study import Study

WORKFLOW_DIRECTORY = Path(__file__).parents[1]


def build_snakemake_command(arguments: Sequence[str]) -> list[str]:
    """Use the packaged Snakefile. A profile in the working directory overrides a packaged one."""
    tokens = [part for token in arguments for part in _split_profile_option(token)]
    for index, token in enumerate(tokens[1:], 1):
        packaged_profile = WORKFLOW_DIRECTORY / "profiles" / token
        is_profile = tokens[index - 1] == "--profile"
        if is_profile and not Path(token).exists() and packaged_profile.is_dir():
            tokens[index] = str(packaged_profile)
    if not any(re.match(r"--(cores|jobs)|-[a-z]*[cj]", token) for token in tokens):
        tokens = ["--cores=all", *tokens]
    snakefile = WORKFLOW_DIRECTORY / "Snakefile"
    return [sys.executable, "-m", "snakemake", "--snakefile", str(snakefile), *tokens]


def _split_profile_option(token: str) -> list[str]:
    return token.split("=", 1) if token.startswith("--profile=") else [token]


def run_workflow(arguments: Sequence[str]) -> None:
    """Study files are validated first: Snakemake would expand any number of YAML aliases."""
    from qladder.workflow.studies.study_file import read_layer

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--configfile", "--configfiles", nargs="*", action="extend", default=[])
    for path in filter(Path.is_file, map(Path, parser.parse_known_args(arguments)[0].configfile)):
        read_layer(path)
    os.execv(sys.executable, build_snakemake_command(arguments))


def _add_study_arguments(parser: argparse.ArgumentParser) -> None:
    for flag, metavar, value_type, help_text in (
        ("--config", "KEY=VALUE", str, "such as study=paper"),
        ("--configfile", "FILE", Path, "a study file"),
    ):
        parser.add_argument(
            flag,
            metavar=metavar,
            type=value_type,
            help=help_text,
            nargs="+",
            action="extend",
            default=[],
        )


def _load_study(args: argparse.Namespace) -> "Study":
    from qladder.workflow.studies.study_yaml import parse_overrides
    from qladder.workflow.study import Study

    return Study.load(args.configfile, parse_overrides(args.config))


def _parse_seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return float(text)


def add_plan_arguments(parser: argparse.ArgumentParser) -> None:
    _add_study_arguments(parser)
    add = parser.add_argument
    add("--cluster", action="store_true", help="print the SLURM requests, without measuring")
    add("--seconds", metavar="S", type=_parse_seconds, default=5, help="per agent (default: 5)")


def show_plan(args: argparse.Namespace) -> None:
    study = _load_study(args)

    from qladder.workflow.launch.plan import print_plan

    print_plan(study, args.seconds, args.cluster)


def add_status_arguments(parser: argparse.ArgumentParser) -> None:
    _add_study_arguments(parser)
    parser.add_argument("--all", action="store_true", help="list every run of a large study")


def show_status(args: argparse.Namespace) -> None:
    from qladder.workflow.launch.status import format_study_status

    print(format_study_status(_load_study(args), args.all))


def add_train_many_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("study", metavar="STUDY", help="a built-in study or a study file")
    add("--config", metavar="KEY=VALUE", nargs="+", action="extend", default=[], help="overrides")
    add("--cores", metavar="N", type=_parse_core_count, help="default: all")
    add("--device", choices=["auto", "cpu"], default="auto", help="default: the GPUs, if any")


def _parse_core_count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def run_train_many(args: argparse.Namespace) -> None:
    from qladder.workflow.launch.train_many import train_many
    from qladder.workflow.studies.study_file import find_study

    args.configfile = [find_study(args.study)]
    train_many(_load_study(args), args.cores, args.device == "auto")
