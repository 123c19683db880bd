"""Finds the kube-scheduler that has qGPU's plugin, and compiles it on first use."""

import fcntl
import hashlib
import os
from pathlib import Path

from rich.console import Console

from qgpu.model.errors import QGPUError
from qgpu_sandbox import manifests
from qgpu_sandbox.downloads import ProgramsUnavailable, cache_dir
from qgpu_sandbox.go import OLDEST_GO, SOURCE, find_go, run_go

_PREBUILT = "or point QGPU_FRAMEWORK_BIN at a built qgpu-scheduler"


def check_cluster(version: str) -> None:
    supported = manifests.framework_settings()["clusters"]
    if ".".join(version.removeprefix("v").split(".")[:2]) not in supported:
        raise ProgramsUnavailable(
            f"framework mode supports Kubernetes {supported[0]} to {supported[-1]}, not {version}; "
            "use --mode extender, or unset QGPU_KUBERNETES_VERSION and QGPU_KUBERNETES_BIN"
        )


def framework_scheduler(console: Console) -> Path:
    """Returns the program's path. Each state of the source is compiled once."""
    if given := os.environ.get("QGPU_FRAMEWORK_BIN"):
        program = Path(given).expanduser().resolve()
        if not (program.is_file() and os.access(program, os.X_OK)):
            raise QGPUError(f"QGPU_FRAMEWORK_BIN ({given}) is no program; name the file itself, or unset it")
        return program
    if not (SOURCE / "go.mod").exists():
        raise ProgramsUnavailable(
            "framework mode is compiled from source; "
            f"run `pip install --editable .` in a checkout of qGPU, {_PREBUILT}"
        )
    program = cache_dir() / "framework" / _source_digest() / "qgpu-scheduler"
    if not program.exists():
        _compile(program, console)
    return program


def _source_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted([*SOURCE.glob("go.*"), *SOURCE.glob("*.go")]):
        if not path.name.endswith("_test.go"):
            digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()[:16]


def _compile(program: Path, console: Console) -> None:
    go = find_go()
    if go is None:
        raise ProgramsUnavailable(
            f"framework mode needs Go {OLDEST_GO[0]}.{OLDEST_GO[1]} or later; "
            f"run `make framework`, which installs it, {_PREBUILT}"
        )
    try:
        program.parent.mkdir(parents=True, exist_ok=True)
        lock = program.with_name("lock").open("w")
    except OSError as error:
        raise QGPUError(f"cannot write the cache ({error}); set XDG_CACHE_HOME") from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if program.exists():
            return
        console.print("Compiling kube-scheduler with qGPU's plugin (the first time takes minutes)")
        draft = program.with_name("draft")
        run_go(go, SOURCE, "build", "-o", str(draft), ".")
        draft.rename(program)
