import dataclasses
import re

import pytest
from support import make_paper_config

from qladder.agents.errors import UserError
from qladder.workflow.cli import main
from qladder.workflow.launch import probe
from qladder.workflow.launch.attempt import Attempt
from qladder.workflow.launch.packing import Machine
from qladder.workflow.launch.plan import Host, RunCost, group_equivalent_runs
from qladder.workflow.launch.probe import Measurement
from qladder.workflow.store.paths import RUNS_DIRECTORY
from qladder.workflow.studies.spec import RunSpec
from qladder.workflow.study import Study

DQN = RunSpec("dqn", "dqn", make_paper_config("dqn"))


def make_cost(hours=1.0, ram_bytes=1e9, concurrency=2):
    return RunCost(DQN, 1, hours, hours, ram_bytes, 10**6, concurrency)


def test_the_runtime_is_the_sum_of_its_phases():
    config = make_paper_config(
        "dqn", frames=1000, replay__start_frames=400, evaluation__every_frames=300
    )
    measurement = Measurement("cpu", 7, 0.01, 0.1, 2, 5, 0, 0)
    assert measurement.estimate_seconds(config) == pytest.approx(7 + 10 + 60 + 4 * 30 * 2)
    assert measurement.estimate_seconds(config, worst_case=True) == pytest.approx(
        7 + 10 + 60 + 4 * 30 * 5
    )


def test_seeds_and_atari_games_share_a_measurement():
    study = Study.load([], {"games": "pong, alien", "agents": "dqn, per", "seeds": 3})
    assert [len(group) for group in group_equivalent_runs(list(study.runs.values()))] == [6, 6]


@pytest.mark.parametrize("concurrency", [1, 2, 4])
def test_concurrency_sets_the_wall_time_and_the_peak_memory(concurrency):
    host, costs = Host(Machine(4, 10**6), 0), [make_cost(concurrency=concurrency)] * 8
    assert host.estimate_wall_hours(costs, lambda cost: cost.hours) == 8 / concurrency
    assert host.estimate_peak_bytes(costs, lambda cost: cost.ram_bytes) == concurrency * 1e9
    assert (
        host.estimate_wall_hours([*costs, make_cost(hours=1000)], lambda cost: cost.hours) >= 1000
    )


def test_kept_checkpoints_count_for_every_run():
    cost, host = make_cost(concurrency=1), Host(Machine(1, 8000), 0)
    kept_cost = cost._replace(spec=dataclasses.replace(DQN, keep_checkpoint=True))
    extra_bytes = host.estimate_disk_bytes([kept_cost] * 5) - host.estimate_disk_bytes([cost] * 5)
    assert extra_bytes == pytest.approx(4 * cost.checkpoint_bytes / 2)


def test_a_capacity_error_names_the_setting_to_lower():
    Host(Machine(2, 8000), 1e12).check_capacity([make_cost()])
    with pytest.raises(UserError, match=r"9 GB of RAM.*8 GB.*learner\.batch"):
        Host(Machine(2, 8000), 1e12).check_capacity([make_cost(ram_bytes=9e9)])
    with pytest.raises(UserError, match=r"GB of disk.*replay\.capacity_steps"):
        Host(Machine(2, 8000), 1e6).check_capacity([make_cost()])


def test_plan_measures_the_unfinished_runs(workspace, capsys):
    finished_spec, _ = workspace.write_study(seeds=2).runs.values()
    finished_spec.save(RUNS_DIRECTORY / finished_spec.name)
    Attempt(RUNS_DIRECTORY / finished_spec.name).run_locally(thread_count=1, slot_count=0)
    main(["plan", "--configfile", "mine.yaml", "--seconds", "0.1"])
    output = capsys.readouterr().out
    assert "2 runs, 1 done, 1 to go" in output
    hours, ram_gb, _, output_gb = map(float, re.search(r"dqn +4,000 +1 +1 (.*)", output)[1].split())
    assert hours > 0
    assert ram_gb > 0.1
    assert (
        output_gb * 1e9
        >= 2 * (RUNS_DIRECTORY / finished_spec.name / "last.safetensors").stat().st_size
    )


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("packing=false", "17 jobs, 17 GPU-hours"),
        ("cores_per_gpu=17", "1 jobs, 3 GPU-hours"),  # 17 x 10.8M frames at 17,000 a second
        ("cores_per_gpu=4", "5 jobs, 5 GPU-hours"),
    ],
)
def test_a_cluster_plan_prices_the_packs(workspace, capsys, setting, expected):
    study = ["games=pong", "agents=dqn", "seeds=17", "frames=10.8M", setting]
    main(["plan", "--cluster", "--config", *study])
    output = capsys.readouterr().out
    assert expected in output
    assert "assume 3,000 frames a second" in output


def test_a_local_plan_counts_gpu_memory(workspace, capsys, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    monkeypatch.setattr("snakemake.utils.available_cpu_count", lambda: 64)
    monkeypatch.setattr(probe, "measure_run", lambda *_: Measurement("cuda", 0, 0.9, 0, 0, 0, 0, 0))
    # 0.9 x 1.8 GB holds the server's context and three runs, of just over 0.3 GB each.
    workspace.write_study(seeds=12, gpu_memory_gb=1.8, memory_gb=100)
    main(["plan", "--configfile", "mine.yaml"])
    output = capsys.readouterr().out
    assert "on 64 cores: 2 hours" in output
    assert re.search(r"On 2 GPUs, up to 6 runs at once take about 1\.8\d* of 3\.6 GB", output)
    main(["plan", "--configfile", "mine.yaml", "--config", "gpu_memory_gb=0.1"])
    assert "but a GPU has 0.1 GB" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["plan", "status"])
@pytest.mark.parametrize("arguments", [["--config", "smoke"], ["--configfile", "absent.yaml"]])
def test_invalid_arguments_give_a_one_line_error(workspace, capsys, command, arguments):
    with pytest.raises(SystemExit):
        main([command, *arguments])
    assert len(capsys.readouterr().err.splitlines()) == 1
