"""`make bench`. It exits with 1 if a goal is missed. Run it on a quiet machine."""

import argparse
import subprocess
import sys

from benchmarks.scheduling import burst, gang, retries, scale

PARTS = ("burst", "retries", "gang", "scale", "node")

parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="node needs root")
parser.add_argument("--nodes", type=int, default=1213, help="for burst, retries and gang")
parser.add_argument(
    "--pods", type=int, default=1000, choices=range(100, 2001), metavar="100..2000", help="for burst"
)
parser.add_argument("--rounds", type=int, default=7, help="for burst, retries and gang")
parser.add_argument(
    "--variants", nargs="+", choices=burst.VARIANTS, default=list(burst.VARIANTS), help="for burst"
)
parser.add_argument("--sizes", nargs="+", type=int, default=[500, 5000], help="nodes, for scale")
given, missed = parser.parse_args(), []
if "burst" in given.parts:
    missed += burst.run(given.nodes, given.pods, given.rounds, given.variants)
if "retries" in given.parts:
    missed += retries.run(given.nodes, given.rounds)
if "gang" in given.parts:
    missed += gang.run(given.nodes, given.rounds)
if "scale" in given.parts:
    missed += scale.run(given.sizes)
if "node" in given.parts:
    tier = [
        sys.executable,
        "-m",
        "tests.node.launch",
        "tests/node/conftest.py",
        "benchmarks/scheduling/node.py",
        "-qs",
    ]
    missed += ["the node's figures"] * bool(subprocess.run(tier, check=False).returncode)
sys.exit("\n".join(f"MISSED: {goal}" for goal in missed) or None)
