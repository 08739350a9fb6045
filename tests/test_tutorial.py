import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

TUTORIAL = Path(__file__).parents[1] / "docs/tutorial.md"


@pytest.mark.slow
def test_the_tutorials_commands_end_in_a_verdict(tmp_path):
    blocks = re.findall(r"(?ms)^```sh\n(.*?)^```$", TUTORIAL.read_text("utf-8"))
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    process = subprocess.run(
        ["bash", "-euc", "\n".join(blocks)],
        cwd=tmp_path,
        env=os.environ | {"PATH": search_path},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    sweep, confirmation = tmp_path / "results/idea", tmp_path / "results/idea-confirm"
    assert pd.read_csv(sweep / "sweeps.csv")["optimiser.learning_rate"].iloc[-1] == 0.1
    verdicts = [pd.read_csv(path / "claims.csv")["verdict"][0] for path in (sweep, confirmation)]
    assert verdicts == ["not run", "reproduced"]
    seeds = [set(pd.read_csv(path / "runs.csv")["seed"]) for path in (sweep, confirmation)]
    assert seeds[0].isdisjoint(seeds[1])
    assert (tmp_path / "reports/idea/sensitivity.png").is_file()
