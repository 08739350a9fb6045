"""Each preset of commit 1cac340 keeps its run hash and computes what it computed then.

`r2d2-bandit` was recorded with target.returns=retrace, which it has had since. If a change is
meant to alter these values, increment ALGORITHM_VERSION and record them again.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from support import CPU, make_paper_config, make_reduced_config

from qladder.agents.training.loop import TrainingLoop
from qladder.agents.training.stopwatch import Stopwatch

REFERENCES = json.loads(Path(__file__).with_name("reference_outputs.json").read_bytes())
SETTINGS = {
    "frames": 640,
    "envs": 8,
    "replay.start_frames": 400,
    "learner.batch": 8,
    "learner.every_steps": 24,
    "evaluation.every_frames": 640,
    "evaluation.episodes": 4,
}


@pytest.mark.parametrize("preset", REFERENCES)
def test_preset_matches_its_reference(preset):
    expected, period = REFERENCES[preset], 0 if preset == "dqn-2013" else 96
    config = make_reduced_config(preset, **SETTINGS, target__period_frames=period)
    assert make_paper_config(preset).run_hash == expected["paper_run_hash"]
    assert config.run_hash == expected["run_hash"]

    loop = TrainingLoop(config, CPU, Stopwatch())
    initial = {name: weight.clone() for name, weight in loop.agent.weights().items()}
    list(loop.iterate_steps())
    weights = loop.agent.weights()
    names = sorted(name for name in weights if name.startswith(("q.", "novelty.")))
    change = np.concatenate([(weights[n] - initial[n]).double().flatten().numpy() for n in names])
    # The tolerances allow for another processor's rounding.
    norm = expected["weight_change_norm"]
    assert np.linalg.norm(change) == pytest.approx(norm, rel=1e-3)
    projection = change @ np.cos(np.arange(len(change)))
    assert projection == pytest.approx(expected["weight_change_projection"], abs=3e-3 * norm)
    estimate = np.mean([episode["value_estimate"] for episode in loop.episodes])
    assert estimate == pytest.approx(expected["value_estimate"], rel=1e-2)
    assert loop.scores[-1] == expected["score"]
