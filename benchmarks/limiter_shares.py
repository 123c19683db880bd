"""How closely saturating tenants get their compute shares on the stand-in card, whose time is virtual.

Run from the repository's root: python -m benchmarks.limiter_shares
"""

import tempfile
from contextlib import closing
from pathlib import Path

from qgpu.limiter import Mode
from tests.limiter.rig import Node
from tests.limiter.toolchain import Build

KERNELS_MS = [0.05, 2, 10, 30, 50, 100, 500]
CASES = [
    (Mode.FIXED_SHARE, [20]),
    (Mode.FIXED_SHARE, [20, 60]),
    (Mode.FIXED_SHARE, [40, 60]),
    (Mode.BURST_SHARE, [20]),
    (Mode.BURST_SHARE, [20, 60]),
]


def measure(build: Build, mode: Mode, cores: list[int], kernel_ms: float) -> str:
    with tempfile.TemporaryDirectory() as directory, closing(Node(Path(directory), build, mode)) as node:
        shares = [node.container(core=core) for core in cores]
        percents = node.spin(shares, round(kernel_ms * 1000), seconds=60)
    return " + ".join(f"{percent:.1f}" for percent in percents)


def main() -> None:
    titles = [f"{mode} {' + '.join(map(str, cores))}" for mode, cores in CASES]
    print("| kernel |", " | ".join(titles), "|")
    print("|---" * (len(CASES) + 1) + "|")
    with tempfile.TemporaryDirectory() as directory:
        build = Build(Path(directory))
        for kernel_ms in KERNELS_MS:
            cells = [measure(build, mode, cores, kernel_ms) for mode, cores in CASES]
            print(f"| {kernel_ms} ms |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
