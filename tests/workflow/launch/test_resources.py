import subprocess
from pathlib import Path

import psutil
import pytest
from support import make_paper_config, make_reduced_config

from qladder.agents.config import LONG_RUN_FRAMES
from qladder.agents.errors import UserError
from qladder.agents.replay.memory import estimate_replay_bytes, estimate_tile_pool_bytes
from qladder.workflow.launch import resources
from qladder.workflow.launch.executor import check_replays_fit
from qladder.workflow.store.layout import Layout
from qladder.workflow.study import Study


def test_only_a_long_run_with_many_emulators_gets_several_cores():
    assert resources.get_core_count(make_paper_config("r2d2")) == 16
    assert resources.get_core_count(make_paper_config("r2d2", envs=64)) == 4
    assert resources.get_core_count(make_paper_config("r2d2", frames="1M")) == 1
    assert resources.get_core_count(make_paper_config("dqn")) == 1
    assert resources.get_core_count(make_reduced_config("r2d2", envs=256, frames="1B")) == 1


def test_the_workflow_and_the_trainer_agree_on_what_a_long_run_is():
    assert make_paper_config("dqn", frames=LONG_RUN_FRAMES).is_long_run
    assert not make_paper_config("dqn", frames=LONG_RUN_FRAMES - 4).is_long_run


def test_memory_and_time_estimates_depend_on_the_config():
    small, large = (
        make_paper_config("dqn", replay__capacity_steps=steps) for steps in ("100k", "10M")
    )
    extra_mb = resources.estimate_memory_mb(large, has_gpu=True) - resources.estimate_memory_mb(
        small, has_gpu=True
    )
    assert extra_mb * 1e6 > estimate_replay_bytes(large) - estimate_replay_bytes(small)
    assert resources.estimate_gpu_hours(make_paper_config("dqn", frames="10.8M")) == 1


@pytest.mark.parametrize(("preset", "measured_mb"), [("r2d2", 3300), ("agent57", 5300)])
def test_gpu_memory_covers_the_measured_peak_and_the_replay(preset, measured_mb):
    small, large = make_paper_config(preset, frames="1k"), make_paper_config(preset)
    small_mb = resources.estimate_gpu_memory_mb(small, is_packed=True)
    assert measured_mb <= small_mb <= 1.1 * measured_mb
    extra_mb = resources.estimate_gpu_memory_mb(large, is_packed=True) - small_mb
    assert extra_mb * 1e6 > estimate_tile_pool_bytes(large)


def test_the_login_node_memory_does_not_limit_a_cluster_study(workspace, monkeypatch):
    tiny_memory = psutil.virtual_memory()._replace(total=10**6)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: tiny_memory)
    settings = {"games": "pong", "agents": "dqn"}
    check_replays_fit(Layout(Study.load([], settings)), is_cluster=True)
    for is_cluster, limit in ((False, {}), (True, {"memory_gb": 0.01})):
        with pytest.raises(UserError, match=r"Lower replay\.capacity_steps"):
            check_replays_fit(Layout(Study.load([], settings | limit)), is_cluster)


def test_an_oversized_replay_is_refused_only_locally(workspace):
    Path("huge.yaml").write_text("{games: pong, agents: r2d2, replay.capacity_steps: 8B}")
    command = ["qladder", "run", "--configfile", "huge.yaml", "--dry-run"]
    Path("slurm").unlink()  # the link exists only in a clone
    assert "cpus_per_task=16" in workspace.run_command(*command, "--profile", "slurm")
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "Lower replay.capacity_steps" in result.stderr
    assert "Traceback" not in result.stderr
