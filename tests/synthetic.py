"""Synthetic tidy tables in the format of docs/results.md, for testing the analysis alone."""

import json
from itertools import chain, product

import numpy as np
import pandas as pd

from qladder.agents.envs.games import ATARI57
from qladder.agents.presets import PRESETS
from qladder.workflow.analysis.formats import to_csv
from qladder.workflow.analysis.normalisation import load_baselines

RUN_COLUMNS = """run experiment agent preset game seed frames reduced changes stand_in random_score
    optimal_score protocol max_frames episodes trace_steps arms beta separate chooser weights_sha256
    device precision seconds versions evaluation_epsilon""".split()  # noqa: SIM905
EVALUATION_COLUMNS = """run frames score episodes truncated flagged arm value_estimate
    discounted_return""".split()  # noqa: SIM905
AUXILIARY_TABLES = (
    "overestimation_actions",
    "overestimation_polynomials",
    "cliffwalk",
    "corridor",
    "saliency",
)
ABLATIONS = ("ngu", "ngu-separate", "ngu-bandit", "ngu-separate-bandit", "agent57")


def _get_preset_columns(preset):
    recurrent = preset.startswith(("r2d2", "ngu", "agent57"))
    bandit = "bandit" in preset or "agent57" in preset
    has_intrinsic_reward = preset.startswith(("ngu", "agent57"))
    return {
        "trace_steps": 80 if recurrent else 1,
        "arms": 32 if bandit or has_intrinsic_reward else 1,
        "beta": 0.3 if has_intrinsic_reward else 0.0,
        "separate": "separate" in preset or "agent57" in preset,
        "chooser": "bandit" if bandit else "uniform" if has_intrinsic_reward else "fixed",
    }


class SyntheticStudy:
    """Collects runs whose normalised score rises linearly to `level`, plus noise."""

    def __init__(self, seed_count=3, point_count=4, frames=1_000_000, noise=0.02, seed=0):
        self.seed_count, self.point_count = seed_count, point_count
        self.frames, self.noise = frames, noise
        self.rng = np.random.default_rng(seed)
        self.runs, self.evaluations, self.arms, self.metrics = [], [], [], []
        self.auxiliary_tables, self.sweeps = {}, {}

    def add_runs(
        self,
        agent,
        games=("pong",),
        level=0.5,
        *,
        seed_count=None,
        overestimate=0,
        arm=0,
        explore=None,
        changes=None,
        **columns,
    ):
        """`explore` is the last arm's score. `changes` and `columns` go to runs.csv."""
        preset = columns.get("preset", agent.partition("[")[0])
        for game, seed in product(games, range(seed_count or self.seed_count)):
            is_stand_in = game not in ATARI57
            random, human = (0.0, 1.0) if is_stand_in else load_baselines().loc[game]
            run = {
                "run": f"1e{len(self.runs):06}",  # a hash can look like a number
                **{"experiment": "main", "agent": agent, "preset": preset, "game": game},
                **{"seed": seed, "frames": self.frames, "reduced": False},
                "changes": json.dumps(changes or {}) if preset in PRESETS else None,
                "stand_in": is_stand_in,
                "random_score": random if is_stand_in else None,
                "optimal_score": human if is_stand_in else None,
                **{"protocol": "noop30", "max_frames": 108_000, "episodes": 10},
                **{"weights_sha256": "0" * 64, "device": "cpu", "precision": "float32"},
                **{"seconds": 60.0, "versions": json.dumps({"torch": "2.13.0"})},
                **_get_preset_columns(preset),
                **columns,
            }
            self.runs.append(run)
            progress = np.arange(1, self.point_count + 1) / self.point_count
            frames = (run["frames"] * progress).round().astype(int)
            hns = level * progress + self._draw_noise(self.point_count)
            value = 2 * hns + overestimate * progress + self._draw_noise(self.point_count)
            noisy_arms = arm + 50 * self._draw_noise(self.point_count)
            arms = np.clip(noisy_arms, 0, run["arms"] - 1).astype(int)
            for frame_count, score, best_arm, estimate in zip(
                frames, hns, arms, value, strict=True
            ):
                raw = random + score * (human - random)
                self.evaluations.append(
                    [run["run"], frame_count, raw, 10, 0, 0, best_arm, estimate, 2 * score]
                )
                if explore is not None:
                    self.arms.append([run["run"], frame_count, "exploit", 0, raw])
                    self.arms.append(
                        [run["run"], frame_count, "explore", 31, explore + self._draw_noise()]
                    )
        return self

    def add_sweep(self, entry, levels, games=("pong",), keys=("target.n_steps",), **columns):
        """`levels` maps a tuple of the values of `keys` to that point's level."""
        for values, level in levels.items():
            point = dict(zip(keys, values, strict=True))
            name = f"{entry}[{','.join(f'{key}={value}' for key, value in point.items())}]"
            self.add_runs(
                name, games, level, changes=point, preset="dqn", sweep=entry, **point | columns
            )
        self.sweeps[entry] = list(keys)
        return self

    def _draw_noise(self, size=None):
        return self.noise * self.rng.standard_normal(size)

    def add_experiments(
        self, games=("maze", "late_reward", "catch"), memory=("memory_40",), effect_sign=1
    ):
        """Each figure's runs. Each claim holds if `effect_sign` is 1, and fails if it is -1."""
        for step, preset in enumerate(ABLATIONS):
            self.add_runs(
                preset, games, 0.6 + 0.1 * effect_sign * step, experiment="challenging_set"
            )
        for preset in ("r2d2-retrace", "r2d2-bandit", "ngu-separate", "ngu-separate-bandit"):
            level = 0.5 + 0.2 * effect_sign * ("bandit" in preset) + 0.1 * ("ngu" in preset)
            self.add_runs(preset, games, level, experiment="bandit_ablation")
        for game in games:
            arm = 15 + 10 * effect_sign * (1 if game in ("maze", "hero") else -1)
            self.add_runs("agent57", [game], arm=arm, experiment="best_arm")
        for preset, beta in product(("ngu", "ngu-separate"), (0.1, 0.3, 1.0)):
            level = 0.6 - 0.3 * effect_sign * beta * (preset == "ngu")
            explore = 0.5 - 0.4 * effect_sign * beta
            name = f"{preset}[arms.beta={beta}]"
            columns = {"experiment": "beta_gridworld", "changes": {"arms.beta": beta}}
            self.add_runs(name, ["random_coin_7"], level, explore=explore, beta=beta, **columns)
        return self.add_window_runs(memory, effect_sign)

    def add_window_runs(self, games, effect_sign=1):
        for preset, steps in product(("r2d2", "agent57"), (80, 160)):
            level = 0.5 + 0.3 * effect_sign * (steps == 160)
            name = f"{preset}[trace_steps={steps}]"
            changes = {"replay.trace_steps": steps, "learner.every_steps": 80 * steps}
            changes["target.period_frames"] = 400_000 * steps
            columns = {"trace_steps": steps, "experiment": "bptt_window"}
            self.add_runs(name, games, level, changes=changes, **columns)
        return self

    def add_checks(self, effect_sign=1):
        self.add_runs("dqn", ["pong", "alien"], 0.15, experiment="reproduction")
        self.add_runs("dueling", level=1.1, seed_count=1, experiment="mastery")
        for requested, actual in (("auto", "bfloat16"), ("float32", "float32")):
            self.add_runs(f"dqn[precision={requested}]", precision=actual, experiment="precision")
        for preset in ("r2d2", "agent57"):
            self.add_runs(
                preset, ["alien", "hero"], 0.5 * effect_sign, experiment="recurrent_atari"
            )
            self.add_runs(preset, ["boxing"], 0.2, experiment="recurrent_atari")
        return self

    def add_study_rows(self, rows):
        """Runs with the settings of a real study's `rows`."""
        for row in rows:
            explore = 0 if row["experiment"] == "beta_gridworld" else None
            columns = row | {"changes": json.loads(row["changes"]), "run": f"1e{len(self.runs):06}"}
            self.add_runs(games=[row["game"]], seed_count=1, explore=explore, **columns)
        return self

    def add_metrics(self, agent, names):
        """Each metric's value is its index in `names` plus the run's seed."""
        rows = [
            (run["run"], run["frames"] * step // 20, name, index + run["seed"])
            for run in self.runs
            if run["agent"] == agent
            for (index, name), step in product(enumerate(names), range(1, 21))
        ]
        self.metrics += rows
        return self

    def add_toys(self, effect_sign=1):
        self.auxiliary_tables |= {
            "overestimation_actions": _make_actions_table(effect_sign),
            "overestimation_polynomials": _make_polynomials_table(effect_sign),
            "cliffwalk": self._make_cliffwalk_table(effect_sign),
            "corridor": self._make_corridor_table(effect_sign),
        }
        return self

    def _make_cliffwalk_table(self, effect_sign):
        methods = {"uniform": 0, "oracle": 0.6, "greedy": 0.4, "rank": 0.3, "proportional": 0.25}
        rows = [
            (representation, method, n, 2 ** (n + 1) - 2, seed, int(20 * 2 ** (n * exponent)), True)
            for representation, method, n, seed in product(
                ("tabular", "linear"), methods, (2, 5, 8), range(self.seed_count)
            )
            for exponent in [1 - effect_sign * methods[method] + self._draw_noise()]
        ]
        columns = ["representation", "method", "states", "transitions", "seed", "updates"]
        return pd.DataFrame(rows, columns=[*columns, "converged"])

    def _make_corridor_table(self, effect_sign):
        cases = product(
            (5, 10, 20), ("single", "dueling"), range(self.seed_count), (0, 10, 100, 1000)
        )
        rows = [
            (actions, head, seed, updates, 500 * (1 + updates) ** (self._draw_noise() - 0.5 - lead))
            for actions, head, seed, updates in cases
            for lead in [effect_sign * (head == "dueling") * actions / 50]
        ]
        table = pd.DataFrame(
            rows, columns=["actions", "architecture", "seed", "updates", "squared_error"]
        )
        return pd.concat(table.assign(sampler=sampler) for sampler in ("all", "policy"))

    def add_saliency(self, image_size=12):
        self.add_runs("dueling", ["enduro"], seed_count=1, experiment="saliency")
        cells = product([self.runs[-1]["run"]], range(2), range(image_size), range(image_size))
        table = pd.DataFrame(cells, columns=["run", "moment", "row", "column"])
        self.auxiliary_tables["saliency"] = table.assign(
            step=100 * table["moment"],
            pixel=self.rng.integers(120, size=len(table)),
            value=1 - table["row"] / image_size,
            advantage=table["column"] / (image_size - 1),
        )
        return self

    def write(self, directory, **manifest_overrides):
        directory.mkdir(parents=True, exist_ok=True)
        run_columns = dict.fromkeys(chain(RUN_COLUMNS, ["sweep"], *self.sweeps.values()))
        tables = self.auxiliary_tables | {
            "runs": pd.DataFrame(self.runs, columns=list(run_columns)),
            "evaluations": pd.DataFrame(self.evaluations, columns=EVALUATION_COLUMNS),
            "arms": pd.DataFrame(self.arms, columns=["run", "frames", "role", "arm", "score"]),
        }
        if self.metrics:
            tables["metrics"] = pd.DataFrame(
                self.metrics, columns=["run", "frames", "name", "value"]
            )
        for name, table in tables.items():
            (directory / f"{name}.csv").write_text(to_csv(table))
        manifest = {"format": 1, "study": "synthetic", "fingerprint": "f00d", "missing": []}
        manifest["sweeps"] = self.sweeps
        manifest["pieces"] = dict.fromkeys(self.auxiliary_tables, "0")
        (directory / "study.json").write_text(json.dumps(manifest | manifest_overrides))
        return directory


def _make_actions_table(effect_sign):
    rows = [
        (2**k, estimator, bias, 0.05, bias)
        for k in range(1, 11)
        for estimator, bias in (
            ("max", 0.3 + 0.3 * k * effect_sign),
            ("double", (1 - effect_sign) / 2),
        )
    ]
    return pd.DataFrame(rows, columns=["actions", "estimator", "bias", "error", "exact"])


def _make_polynomials_table(effect_sign):
    fits = {f"fit_{i}": i / 20 for i in range(1, 11)}
    rows = [
        (row, "sin(s)", 6, curve, state, offset + ("bias" not in curve) * np.sin(state))
        for row, (single, double) in enumerate([(0.61, -0.02), (0.47, 0.02), (3.35, -0.02)])
        for curve, offset in (
            fits
            | {
                "truth": 0,
                "samples": 0,
                "max": 0.5,
                "max_bias": effect_sign * single,
                "double_bias": double,
            }
        ).items()
        for state in np.linspace(-6, 6, 500 if curve == "max_bias" else 13)
    ]
    return pd.DataFrame(rows, columns=["row", "function", "degree", "curve", "state", "value"])


def make_complete_study(effect_sign=1, games=("pong", "breakout"), **scale):
    """A study that supports every figure."""
    study = SyntheticStudy(**scale)
    for step, agent in enumerate(("dqn", "double", "per", "dueling", "dueling-per")):
        level = 0.6 + 0.15 * effect_sign * (step - (agent == "dueling-per") * 0.5)
        study.add_runs(
            agent, games, level, overestimate=effect_sign * (agent == "dqn"), reduced=True
        )
    return (
        study.add_checks(effect_sign)
        .add_sweep("steps", {(1,): 0.4, (3,): 0.5}, games, reduced=True)
        .add_experiments(effect_sign=effect_sign)
        .add_toys(effect_sign)
        .add_saliency()
    )
