"""The `qladder` command. Each subcommand imports what it needs only once its input is valid."""

import argparse
import contextlib
import gc
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qladder import __version__
from qladder.agents.errors import UserError, exit_on_user_error
from qladder.workflow.launch import commands as launch

if TYPE_CHECKING:
    from qladder.agents.training.saved import SavedAgent

_COMPARE_GC_THRESHOLD = 1_000_000


def _parse_positive_float(text: str) -> float:
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a positive number, got {text!r}")


def _parse_integer(text: str, minimum: int = 0) -> int:
    """Accept the notation of integer settings, such as 400k."""
    from pydantic import TypeAdapter

    from qladder.agents.config_types import NonNegativeInt

    with contextlib.suppress(ValueError):
        if (value := TypeAdapter(NonNegativeInt).validate_python(text)) >= minimum:
            return value
    raise argparse.ArgumentTypeError(f"expected an integer of at least {minimum}, got {text!r}")


def _parse_positive_integer(text: str) -> int:
    return _parse_integer(text, minimum=1)


def run_train(args: argparse.Namespace) -> None:
    from qladder.workflow.single_run import TrainingRequest, add_setting, train_single_run

    settings: dict[str, Any] = {} if args.frames is None else {"frames": args.frames}
    for pair in args.set:
        key, separator, value = (part.strip() for part in pair.partition("="))
        if not separator:
            raise UserError(f"--set takes KEY=VALUE, as in --set envs=8, not {pair!r}.")
        add_setting(settings, key, None if value.lower() in ("null", "none") else value)
    request = TrainingRequest(
        agent=args.agent,
        game=args.game,
        seed=args.seed,
        study=args.study,
        settings=settings,
        output_directory=args.out,
        device=args.device,
        threads=args.threads,
        workers=args.workers,
        checkpoint_seconds=args.checkpoint_seconds,
        memory_gb=args.memory_gb,
        keep_checkpoint=args.keep_checkpoint,
        wandb_project=args.wandb,
    )
    train_single_run(request)


def _add_train_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("agent", help="a preset such as dqn, dueling or agent57")
    add("game", help="such as pong, ALE/Breakout-v5 or CartPole-v1")
    add(
        "--frames",
        metavar="N",
        help="budget in emulator frames, such as 10M (default: the preset's)",
    )
    add("--seed", metavar="S", default=0, help="default: 0")
    add("--out", metavar="DIR", type=Path, help="default: results/runs/<hash>")
    add("--study", metavar="NAME", help="apply the reductions of this study or study file")
    add("--set", metavar="KEY=VALUE", action="append", default=[], help="override a setting")
    add(
        "--device",
        metavar="D",
        default="auto",
        help="cpu, cuda or cuda:N (default: CUDA if present)",
    )
    add(
        "--threads",
        metavar="N",
        type=_parse_positive_integer,
        help="default: the recorded count, or for a new run all cores, up to 16",
    )
    add("--workers", metavar="N", type=_parse_integer, help="emulator processes; changes no result")
    add(
        "--checkpoint-seconds",
        metavar="S",
        type=_parse_positive_float,
        default=600,
        help="default: 600",
    )
    add(
        "--memory-gb",
        metavar="GB",
        type=_parse_positive_float,
        help="refuse a larger replay (default: RAM)",
    )
    add(
        "--keep-checkpoint",
        action="store_true",
        help="keep the final checkpoint, so that a larger --frames continues from it",
    )
    add("--wandb", metavar="PROJECT", help="also log to this Weights & Biases project")


def _load_saved_agent(args: argparse.Namespace, episodes: int | None) -> "SavedAgent":
    from qladder.agents.training.record import RunDirectory

    RunDirectory(args.run_directory).read_config()  # fails before torch is imported
    from qladder.agents.training.saved import SavedAgent

    settings = {
        "protocol": args.protocol,
        "seed": args.seed,
        "evaluation.episodes": episodes,
        "evaluation.arm": args.arm,
        "evaluation.epsilon": args.epsilon,
        "evaluation.max_frames": args.max_frames,
    }
    overrides = {key: value for key, value in settings.items() if value is not None}
    return SavedAgent(args.run_directory, args.weights, overrides, args.allow_plugins)


def _add_saved_agent_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run_directory", metavar="DIR", type=Path, help="a run, whose settings are the defaults")
    add("--weights", choices=["last", "best"], default="last", help="default: last")
    add("--protocol", choices=["noop30", "sticky"])
    add("--seed", metavar="S")
    add("--arm", metavar="J", help="play this (beta, gamma) arm")
    add("--epsilon", metavar="E", help="the probability of a random action")
    add("--max-frames", metavar="N", help="the episode length limit")
    add("--allow-plugins", action="store_true", help="import the code that the run names")


def run_evaluate(args: argparse.Namespace) -> None:
    with _load_saved_agent(args, args.episodes) as saved_agent:
        print(saved_agent.describe(saved_agent.run_episodes()))


def _add_evaluate_arguments(parser: argparse.ArgumentParser) -> None:
    _add_saved_agent_arguments(parser)
    parser.add_argument("--episodes", metavar="N", type=_parse_positive_integer)


def run_video(args: argparse.Namespace) -> None:
    output_path = args.out or args.run_directory / "video.gif"
    with _load_saved_agent(args, 1) as saved_agent:
        from qladder.workflow.video import record_video

        record_video(saved_agent, output_path, args.seconds)
    print(output_path)


def _add_video_arguments(parser: argparse.ArgumentParser) -> None:
    _add_saved_agent_arguments(parser)
    parser.add_argument("--out", metavar="FILE", type=Path, help="default: DIR/video.gif")
    parser.add_argument(
        "--seconds", metavar="S", type=_parse_positive_float, default=30, help="default: 30"
    )


def run_compare(args: argparse.Namespace) -> None:
    columns: dict[str, list[str]] = {}
    for pair in args.columns:
        role, _, heading = (part.strip() for part in pair.partition("="))
        if not heading:
            raise UserError(f"--column takes ROLE=HEADING, as in score=Return, not {pair!r}.")
        columns.setdefault(role, []).append(heading)
    # Plotting allocates millions of objects that stay alive, which each collection would scan.
    gc.set_threshold(_COMPARE_GC_THRESHOLD)
    from qladder.workflow.compare import compare

    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale may not encode an agent's name
        sys.stdout.reconfigure(errors="backslashreplace")
    use_workers = sys.platform == "linux" and os.process_cpu_count() != 1
    options: dict[str, Any] = vars(args) | {"columns": columns, "use_workers": use_workers}
    del options["handler"]
    compare(**options)
    gc.freeze()  # skips the collection at exit


def _add_compare_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "inputs",
        metavar="FILE",
        type=Path,
        nargs="+",
        help="CSV, JSON or .npz scores, a directory of monitor files, or a study",
    )
    add("--out", metavar="DIR", type=Path, required=True)
    add("--partial", action="store_true", help="continue without missing or short runs")
    add("--baselines", default="agent57", help="agent57 (default), nature2015 or human_starts")
    for name in ("agent", "game", "protocol"):
        add(f"--{name}", help=f"the {name}, where a file does not give it")
    add(
        "--frames",
        metavar="N",
        type=_parse_positive_integer,
        help="the budget, where a file does not give it",
    )
    add(
        "--frames-per-step",
        metavar="N",
        type=_parse_positive_integer,
        help="frames in a step, where a file counts steps",
    )
    add(
        "--column",
        dest="columns",
        metavar="ROLE=HEADING",
        action="append",
        default=[],
        help="the column of agent, game, seed, frames, steps or score",
    )
    add(
        "--ignore-column",
        dest="ignore_columns",
        metavar="HEADING",
        action="append",
        default=[],
        help="disregard this column, even where rows differ in it",
    )
    add("--restarts", metavar="MODE", help="rewind, append or sort, where a frame count decreases")
    add("--decimal", metavar="MARK", help="'.' or ',', where a file is ambiguous")


def run_confirm(args: argparse.Namespace) -> None:
    from qladder.workflow.confirm import confirm

    confirm(args.study, args.out, args.seeds)


def _add_confirm_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("study", metavar="STUDY.yaml", type=Path, help="a study whose sweep has finished")
    add("--out", metavar="FILE", type=Path, help="default: STUDY-confirm.yaml")
    add(
        "--seeds",
        metavar="N",
        type=_parse_positive_integer,
        help="the number of fresh seeds (default: as many as the sweep had, and at least 3)",
    )


COMMANDS = {
    "train": (
        run_train,
        _add_train_arguments,
        "train one agent on one game; repeat the command to resume",
    ),
    "train-many": (
        launch.run_train_many,
        launch.add_train_many_arguments,
        "train a study's unfinished runs on this machine, without Snakemake",
    ),
    "evaluate": (run_evaluate, _add_evaluate_arguments, "score saved weights, on a CPU"),
    "video": (run_video, _add_video_arguments, "record saved weights playing, with their Q-values"),
    "plan": (
        launch.show_plan,
        launch.add_plan_arguments,
        "the runs, hours, memory and disk that a study needs",
    ),
    "status": (
        launch.show_status,
        launch.add_status_arguments,
        "the status of each run of a study",
    ),
    "confirm": (
        run_confirm,
        _add_confirm_arguments,
        "write a study that tests a sweep's best point on fresh seeds",
    ),
    "compare": (
        run_compare,
        _add_compare_arguments,
        "statistics and figures for other tools' scores",
    ),
}


def main(argv: Sequence[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    if argv and argv[0] == "run":
        with exit_on_user_error():
            launch.run_workflow(argv[1:])
    parser = argparse.ArgumentParser("qladder", description="Atari agents from DQN to Agent57.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("run", help="run a study in this directory; takes Snakemake's arguments")
    for name, (handler, add_arguments, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(handler=handler)
        add_arguments(command)
    with exit_on_user_error():
        args = parser.parse_args(argv)
        args.handler(args)
