"""Checks of a run's files against its record.

A `check_` function returns the cause of a mismatch, or None.
"""

import csv
import hashlib
import math
from collections import defaultdict
from statistics import fmean
from typing import Any

from qladder.agents.config import Config

Checksum = dict[str, Any]  # `bytes` and `sha256`
_FLOAT_DTYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8"}


def compute_checksum(content: bytes) -> Checksum:
    return {"bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}


def check_size(size: int, expected: Checksum) -> str | None:
    if size != expected["bytes"]:
        return f"it has {size:,} bytes, and run.json records {expected['bytes']:,}"
    return None


def check_checksum(content: bytes, accepted: list[Checksum]) -> str | None:
    if compute_checksum(content) in accepted:
        return None
    return check_size(len(content), accepted[0]) or "its SHA-256 differs from that in run.json"


# Version 0.1.0 recorded only `weights_sha256`. The checks below are for its runs.


def check_legacy_weights(content: bytes, expected_sha256: str | None) -> str | None:
    import numpy as np
    import safetensors

    if expected_sha256 and compute_checksum(content)["sha256"] != expected_sha256:
        return "its SHA-256 differs from that in run.json"
    try:
        tensors = safetensors.deserialize(content)
    except safetensors.SafetensorError:
        return "it is not a complete safetensors file"
    for name, tensor in tensors:
        dtype = _FLOAT_DTYPES.get(tensor["dtype"])
        if dtype and not np.isfinite(np.frombuffer(tensor["data"], dtype)).all():
            return f"tensor {name} has NaN or infinite values"
    return None


def check_legacy_episodes(
    content: bytes, config: Config, trial_count: int | None, final_score: float | None
) -> str | None:
    """Check a finished run's evaluations.csv or arms.csv. `trial_count` is per evaluation."""
    try:
        scores = _parse_scores(content)
    except (ValueError, KeyError, TypeError, csv.Error):
        return "a row has no valid frames and score"
    if not content.endswith(b"\n"):
        return "its last row is incomplete"
    if trial_count is None:
        return None
    evaluation_frames = _list_legacy_evaluation_frames(config)
    for frames in sorted(evaluation_frames | scores.keys()):
        expected_count = trial_count * config.evaluation.episodes * (frames in evaluation_frames)
        if (count := len(scores[frames])) != expected_count:
            return f"it has {count} episodes at frame {frames:,}, expected {expected_count}"
    if final_score is not None:
        score = fmean(scores[config.frames])
        if math.isfinite(final_score) and score != final_score:
            return f"its final score is {score}, and run.json records {final_score}"
    return None


def is_final_evaluation_best(evaluations: bytes) -> bool:
    """If so, a finished run's best weights equal its last weights."""
    *earlier_scores, final_score = map(fmean, _parse_scores(evaluations).values())
    return all(final_score > score for score in earlier_scores)


def count_legacy_arm_trials(config: Config) -> int | None:
    """Return the trials per evaluation in arms.csv, or None for a user's agent."""
    if config.factory:
        return None
    has_bandit_trial = config.arms.chooser == "bandit" and config.evaluation.arm is None
    return has_bandit_trial + 2 * config.evaluation.end_arms


def _parse_scores(content: bytes) -> defaultdict[int, list[float]]:
    """Return the episode scores of each evaluation, by frame."""
    scores = defaultdict(list)
    for row in csv.DictReader(content.decode().splitlines()):
        scores[int(row["frames"])].append(float(row["score"]))
    return scores


def _list_legacy_evaluation_frames(config: Config) -> set[int]:
    """An evaluation has the label of the last multiple of the period that its step reached."""
    period, step_frames = config.evaluation.every_frames, config.envs * config.frames_per_step
    step_ends = (
        math.ceil(frames / step_frames) * step_frames
        for frames in range(period, config.frames, period)
    )
    return {end // period * period for end in step_ends if end < config.frames} | {config.frames}
