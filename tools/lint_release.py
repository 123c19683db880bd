"""Runs the linters of the chart and of the GitHub workflow, which come from conda-forge."""

import asyncio
import subprocess
import sys
from pathlib import Path

from rich.console import Console

from qgpu_sandbox.programs import install

ROOT = Path(__file__).resolve().parents[1]
LINTERS = [
    ("helm-4", "kubernetes-helm=4", ["helm", "lint", "--strict", "--kube-version=1.30.0", "charts/qgpu"]),
    (
        "actionlint",
        "actionlint",
        ["actionlint", f"-shellcheck={Path(sys.executable).with_name('shellcheck')}"],
    ),
]

if __name__ == "__main__":
    for name, package, (program, *arguments) in LINTERS:
        directory = asyncio.run(install(name, [package], Console(stderr=True)))
        if subprocess.run([directory / program, *arguments], cwd=ROOT, check=False).returncode:
            sys.exit(1)
