"""Generates the gRPC stubs in qgpu/kubelet from protos/."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def generate(destination: Path) -> None:
    outputs = [f"--{kind}_out={destination}" for kind in ("python", "grpc_python")]
    outputs += [f"--{kind}_out=quiet:{destination}" for kind in ("mypy", "mypy_grpc")]
    protos = sorted(path.relative_to(ROOT) for path in (ROOT / "protos").glob("*.proto"))
    subprocess.run(
        [sys.executable, "-m", "grpc_tools.protoc", "-Iqgpu/kubelet=protos", *outputs, *protos],
        cwd=ROOT,
        env={**os.environ, "PATH": str(Path(sys.executable).parent)},
        check=True,
    )


if __name__ == "__main__":
    generate(ROOT)
