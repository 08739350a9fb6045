"""The requirements of the `Agent` protocol, as a check that users can run on their own agents."""

import contextlib
import tempfile
from pathlib import Path

from qladder.agents.config import Config
from qladder.agents.training import checkpoint
from qladder.agents.training.evaluation import Episode, evaluate, make_evaluation_envs
from qladder.agents.training.hardware import Hardware
from qladder.agents.training.loop import TrainingLoop
from qladder.agents.training.stopwatch import Stopwatch


def check_agent(config: Config, device: str = "cpu") -> None:
    """Trains four times, so keep `config` small. An AssertionError names the unmet requirement."""
    hardware = Hardware.find(device, config.precision, 1)
    with hardware.configure_process(), contextlib.ExitStack() as resources:

        def create_loop(evaluation_count: int = 4) -> TrainingLoop:
            period = {"every_frames": config.frames // evaluation_count}
            evaluation = config.evaluation.model_copy(update=period)
            variant = config.model_copy(update={"evaluation": evaluation})
            return resources.enter_context(TrainingLoop(variant, hardware, Stopwatch()))

        path = Path(resources.enter_context(tempfile.TemporaryDirectory())) / "checkpoint.zip"
        first, resumed, untrained = create_loop(), create_loop(), create_loop()
        initial_weights = first.serialize_weights()
        for _ in first.iterate_steps():
            if first.frames >= config.frames * 0.6 and not path.exists():
                checkpoint.save(first.state_dict(), path)
        expected = _run_to_completion(first)
        _require(expected[0] != initial_weights, "training must change `weights`")
        repeated = _run_to_completion(create_loop())
        _require(repeated == expected, "the same seed must give the same run")
        resumed.load_state_dict(checkpoint.load(path))
        is_exact = _run_to_completion(resumed) == expected
        _require(is_exact, "`state_dict` must hold all that training changes")

        untrained.agent.load_weights(first.agent.weights())
        envs = resources.enter_context(contextlib.closing(make_evaluation_envs(config)))
        episodes = [evaluate(loop.agent, config, envs, 0) for loop in (first, untrained)]
        _require(episodes[0] == episodes[1], "`weights` must hold all that `trials` needs")
        if config.arms.chooser != "bandit":  # the evaluation bandit learns, and is in `weights`
            weights = _run_to_completion(create_loop(evaluation_count=1))[0]
            _require(weights == expected[0], "evaluating must not change training")


def _run_to_completion(loop: TrainingLoop) -> tuple[bytes, list[Episode]]:
    for _ in loop.iterate_steps():
        pass
    return loop.serialize_weights(), loop.episodes


def _require(condition: bool, requirement: str) -> None:
    if not condition:
        raise AssertionError(f"The agent breaks the protocol: {requirement}.")
