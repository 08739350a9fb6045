"""Wall time by phase."""

import time

PHASES = ("setup", "emulator", "acting", "sampling", "learning", "evaluation", "saving")


class Stopwatch:
    """Every moment belongs to one phase, so the phases add up to the wall time."""

    def __init__(self) -> None:
        self.seconds = dict.fromkeys(PHASES, 0.0)
        self.phase, self.phase_start = "setup", time.perf_counter()

    def switch(self, phase: str) -> None:
        now = time.perf_counter()
        self.seconds[self.phase] += now - self.phase_start
        self.phase, self.phase_start = phase, now
