import pytest

from qladder.workflow.readers.merge import read_scores
from qladder.workflow.readers.source import ReadOptions


@pytest.fixture
def read_rows(tmp_path):
    """Writes `files`, contents by name or one CSV file's, and returns the rows read from them."""

    def write_and_read(files, **options):
        files = files if isinstance(files, dict) else {"scores.csv": files}
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        rows = read_scores([tmp_path / name for name in files], ReadOptions(**options)).rows
        return rows[["agent", "game", "seed", "frames", "score"]].to_numpy().tolist()

    return write_and_read
