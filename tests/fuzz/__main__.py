"""`make fuzz`: each target under atheris for some seconds. Inputs that fail are kept in build/fuzz."""

import subprocess
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["qgpu", "qgpu_operator"]):
    from tests.fuzz.targets import SEEDS


def fuzz(name, seconds):
    (target,) = (target for target in SEEDS if target.__name__ == name)
    corpus = Path("build/fuzz", name)
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[target]):
        (corpus / f"seed-{number}").write_bytes(seed)
    flags = [f"-max_total_time={seconds}", "-timeout=5", "-seed=1", "-verbosity=0", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], *flags, f"-artifact_prefix={corpus}-", str(corpus)], target)
    atheris.Fuzz()


if len(sys.argv) == 3:
    fuzz(sys.argv[2], sys.argv[1])
else:  # atheris ends its process, so each target gets one
    seconds = sys.argv[1] if sys.argv[1:] else "120"
    runs = [
        subprocess.run([sys.executable, "-m", "tests.fuzz", seconds, t.__name__], check=False) for t in SEEDS
    ]
    sys.exit(any(run.returncode for run in runs))
