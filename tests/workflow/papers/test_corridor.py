import numpy as np
import pytest
import torch

from qladder.agents.errors import UserError
from qladder.workflow.papers.dueling import corridor
from qladder.workflow.papers.dueling.corridor_task import (
    STATES,
    build_epsilon_greedy_policy,
    build_task,
    compute_optimal_values,
    compute_policy_values,
    compute_td_errors,
)
from qladder.workflow.papers.dueling.settings import Corridor

UP, DOWN, LEFT, RIGHT = range(4)
START = STATES.index((0, 0))


def test_moves_walls_no_ops_and_the_two_ends():
    task = build_task(7, 0.9)
    assert len(STATES) + 2 == 10 + 50 + 10
    successors = [STATES[s] for s in task.successor[START]]
    assert successors == [(0, 1), (0, 0), (0, 0), (1, 0), (0, 0), (0, 0), (0, 0)]
    terminal_pairs = [[STATES.index((0, 9)), UP], [STATES.index((49, 9)), UP]]
    assert (
        np.argwhere(task.reward).tolist()
        == np.argwhere(task.discount == 0).tolist()
        == terminal_pairs
    )
    assert task.reward[task.reward > 0].tolist() == [0.05, 1]


def test_the_best_path_from_the_start_takes_59_moves_to_the_far_reward():
    gamma = Corridor().discount
    q = compute_optimal_values(build_task(5, gamma))
    assert q[START].argmax() == RIGHT
    assert q[START, RIGHT] == pytest.approx(gamma**58)
    assert q[START, LEFT] == pytest.approx(gamma**59)
    assert q[STATES.index((0, 9)), UP] == 0.05


def test_epsilon_is_spread_over_all_actions():
    pi = build_epsilon_greedy_policy(np.array([[0.0, 2, 1, 0]]), epsilon=0.2)
    assert pi[0] == pytest.approx([0.05, 0.85, 0.05, 0.05])


def test_policy_values_are_the_limit_of_td():
    task = build_task(10, 0.9)
    pi = build_epsilon_greedy_policy(compute_optimal_values(task), epsilon=0.3)
    q = np.zeros_like(pi)
    for _ in range(400):
        q += compute_td_errors(task, pi, q)
    np.testing.assert_allclose(compute_policy_values(task, pi), q, atol=1e-12)


def test_the_layers_have_the_papers_sizes():
    def list_weight_shapes(architecture):
        weights = corridor.build_network(architecture, 20).parameters()
        return [tuple(weight.shape) for weight in weights if weight.dim() == 2]

    assert list_weight_shapes("single") == [(50, 68), (50, 50), (20, 50)]
    assert list_weight_shapes("dueling") == [(50, 68), (25, 50), (1, 25), (25, 50), (20, 25)]


@pytest.mark.parametrize("architecture", corridor.ARCHITECTURES)
@pytest.mark.parametrize(("sampler_index", "learning_rate"), [(0, 2), (1, 0.3)])
def test_batched_seeds_learn_as_one_ordinary_network_does(
    architecture, sampler_index, learning_rate
):
    settings = Corridor(updates=12, learning_rate=2)
    batched = dict(corridor.iterate_learning_curve(architecture, 10, [0, 7, 2], settings))

    task = build_task(10, settings.discount)
    pi = build_epsilon_greedy_policy(compute_optimal_values(task))
    network = corridor.build_network(architecture, 10)
    weights = corridor.initialise_weights(network, [7])
    network.load_state_dict({name: w[0].detach() for name, w in weights.items()}, assign=True)
    minibatches = corridor.iterate_minibatches(pi, settings.policy_batch, 7)
    for updates in range(13):
        q = network(torch.eye(len(STATES)))
        values = q.detach().numpy()
        error = ((values - compute_policy_values(task, pi)) ** 2).sum()
        assert batched[updates][sampler_index, 1] == pytest.approx(error, rel=1e-4)
        target = task.reward + task.discount * (pi * values).sum(axis=1)[task.successor]
        network.zero_grad()
        losses = ((torch.tensor(target) - q) ** 2 / 2).flatten()
        if sampler_index:
            losses = losses.repeat_interleave(torch.from_numpy(next(minibatches)).flatten())
        losses.mean().backward()
        for parameter in network.parameters():
            parameter.data -= learning_rate * parameter.grad


def test_minibatches_have_uniform_states_and_the_policys_actions():
    pi = np.array([[0.7, 0.3, 0], [0, 0.1, 0.9]])
    counts = next(corridor.iterate_minibatches(pi, 100_000, 0))
    assert counts / 100_000 == pytest.approx(pi / 2, abs=0.005)
    assert not counts[pi == 0].any()


def test_both_architectures_learn():
    table = corridor.run(Corridor(max_actions=5, seeds=3, updates=1500)).query("sampler == 'all'")
    errors = table.pivot_table("squared_error", "updates", "architecture", "median")
    assert (errors.loc[1500] < errors.loc[0] / 10).all()


def test_a_run_covers_each_size_and_restores_torch_state():
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    table = corridor.run(Corridor(seeds=2, updates=2))
    assert table["actions"].unique().tolist() == [5, 10, 20]
    # Both samplers start from the same weights.
    assert (len(table), table["squared_error"].nunique()) == (3 * 2 * 2 * 6, 3 * 2 * 2 * 5)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("key", ["learning_rate", "policy_learning_rate"])
def test_divergence_names_the_setting_to_change(key):
    with pytest.raises(UserError, match=f"Lower its {key} from 100"):
        corridor.run(Corridor(seeds=1, updates=500, **{key: 100}))
