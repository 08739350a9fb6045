"""Declare that the current source computes the released results: `make record-source`."""

import json

from qladder.agents import files
from qladder.agents.source_digest import (
    RECORDED_DIGESTS_PATH,
    compute_source_digest,
    list_agent_source_files,
)
from qladder.workflow.papers.catalogue import EXPERIMENTS


def compute_source_digests() -> dict[str, str]:
    groups = {name: each.table.source_files for name, each in EXPERIMENTS.items() if each.table}
    groups["agents"] = list_agent_source_files()
    return {name: compute_source_digest(groups[name]) for name in sorted(groups)}


if __name__ == "__main__":
    files.write_atomic(RECORDED_DIGESTS_PATH, json.dumps(compute_source_digests(), indent=2) + "\n")
