"""The time that the limiter adds to a call on the stand-in driver. Fails if that is over budget.

Run from the repository's root: python -m benchmarks.limiter_overhead
"""

import os
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from qgpu.limiter import Mode
from tests.limiter.rig import Node
from tests.limiter.toolchain import Build

BUDGET_NS = {"launch": 1000, "allocation and free": 5000, "pool allocation and free": 5000}


def measure(build: Build, mode: Mode | None) -> list[int]:
    program = build.compile("overhead", Path(__file__).with_suffix(".c"), build.driver / "libcuda.so.1")
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(Node(Path(directory), build, mode or Mode.BEST_EFFORT)) as node,
    ):
        share = node.container(core=99) if mode else None
        output = subprocess.check_output([program], env=node.environment(share))
        if share and not node.state(share).enforced:
            sys.exit("the limiter was not loaded, so there is nothing to measure")
    return [int(number) for number in output.split()]


def main() -> int:
    print(f"load average {os.getloadavg()[0]:.2f} on {os.cpu_count()} cores")
    over_budget = False
    with tempfile.TemporaryDirectory() as directory:
        build = Build(Path(directory))
        bare = measure(build, None)
        for mode in (Mode.BEST_EFFORT, Mode.FIXED_SHARE):
            for (call, budget), without, limited in zip(
                BUDGET_NS.items(), bare, measure(build, mode), strict=True
            ):
                print(f"{mode}, {call}: {limited - without} ns added to {without} (budget {budget})")
                over_budget |= limited - without >= budget
    return int(over_budget)


if __name__ == "__main__":
    sys.exit(main())
