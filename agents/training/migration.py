"""Converting the agent state of a format 1 checkpoint to today's layout."""

import numpy as np
import zstandard

from qladder.agents.replay.frames import FrameStore
from qladder.agents.state import State
from qladder.agents.types import Spaces

# From the key in format 1 to the attribute. Weight files still use these keys.
BANDIT_KEYS = {
    "begun": "episode_counts",
    "recorded": "return_counts",
    "played": "window_arms",
    "scores": "window_returns",
}
_OPTIMISER_KEYS = {"steps": "step_count", "means": "exp_avg", "squares": "exp_avg_sq"}
_SAMPLER_KEYS = {"added": "added_count", "largest": "max_priority"}
_BUFFER_KEYS = {
    "rows": "records",
    "states": "window_states",
    "recent_states": "pending_states",
    "recent_q": "q_history",
}
_ACTOR_KEYS = {
    "rows": "records",
    "state": "recurrent_states",
    "bonus": "intrinsic_reward",
}


def migrate_agent_state(state: State, current: State) -> State:
    """`current` is the state of a new agent, which supplies what format 1 lacks."""
    learner, replay, actor = state["learner"], state["replay"], state["actor"]
    # Format 1 kept a finished episode's return until the next action.
    returns = actor["scores"] * ~actor["rows"]["ended"]
    return current | {
        "step_count": state["steps"],
        "update_count": state["updates"],
        "evaluation_bandit": state["bandit"] and _rename_keys(state["bandit"], BANDIT_KEYS),
        "learner": {
            "networks": {"trained": learner["master"], "target": learner["target"]},
            "optimisers": [_rename_keys(saved, _OPTIMISER_KEYS) for saved in learner["optimisers"]],
        },
        "buffer": _rename_keys(replay, _BUFFER_KEYS)
        | {
            "frames": _migrate_frames(replay["frames"], replay["rows"]["ended"]),
            "sampler": _rename_keys(replay["sampler"], _SAMPLER_KEYS),
            "steps_since_update": state["credit"],
        },
        "actor": current["actor"]
        | _rename_keys(actor, _ACTOR_KEYS)
        | {
            "frame_stacks": np.moveaxis(actor["history"], 1, -1),
            "arm_selector": _rename_keys(actor["chooser"], BANDIT_KEYS),
            "episode_returns": {"returns": returns},
        },
    }


def is_format_1(state: State) -> bool:
    return "credit" in state


def _migrate_frames(state: State, ended: np.ndarray) -> State:
    """Format 1 has a ring of zstd chunks for each environment, and the newest ones uncompressed."""
    end_time, open_chunks, (ring_length, env_count) = state["tick"], state["open"], ended.shape
    _, chunk_length, *shape = open_chunks.shape
    chunk_count, dtype = ring_length // chunk_length + 2, open_chunks.dtype
    store = FrameStore(Spaces(tuple(shape), dtype, 0), env_count, ring_length)

    def decompress(data: bytes) -> np.ndarray:
        return np.frombuffer(zstandard.decompress(data), dtype).reshape(-1, *shape)

    store.time = max(0, end_time - ring_length)
    chunks = None
    for time in range(store.time, end_time):
        chunk, offset = divmod(time, chunk_length)
        if chunk == end_time // chunk_length:
            chunks = open_chunks
        elif chunks is None or offset == 0:
            keys = chunk % chunk_count * env_count + np.arange(env_count)
            chunks = np.stack([decompress(state["chunks"][key]) for key in keys.tolist()])
        store.append(chunks[:, offset].copy())
        for env in ended[time % ring_length].nonzero()[0].tolist():
            key = time % (chunk_count * chunk_length) * env_count + env
            store.add_terminal_frame(env, decompress(state["finals"][key])[0].copy())
    return store.state_dict()


def _rename_keys(state: State, new_keys: dict[str, str]) -> State:
    return {new_keys.get(key, key): value for key, value in state.items()}
