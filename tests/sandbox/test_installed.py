"""The distribution as a user gets it: installed elsewhere, and driven only through its commands."""

import sys
from pathlib import Path

import pytest
import requests

from tests.support.browser import served
from tests.support.builders import CORE, ROOT, pod
from tests.support.commands import copy_working_tree, run
from tests.support.kube import NODES, Kube, allocation
from tests.support.sandboxes import kubernetes_bin, qgpu

UV = Path(sys.executable).with_name("uv")


def from_wheel(scratch):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", scratch, ROOT)  # by way of the sdist
    return next(scratch.glob("*.whl"))


def from_git_url(scratch):
    """A repository of the working tree, so that uncommitted work is tested too."""
    copy_working_tree(scratch)
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Copy"]):
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *command, cwd=scratch)
    return f"git+{scratch.as_uri()}"


def processes_in(directory):
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            found += [link.parent.name] * (link.readlink() == directory)
        except OSError:
            continue
    return found


@pytest.mark.parametrize("source", [from_wheel, from_git_url])
def test_up_restart_and_down(source, tmp_path):
    env = {"QGPU_KUBERNETES_BIN": kubernetes_bin()}
    (tmp_path / "source").mkdir()
    run(UV, "venv", "--python", sys.executable, tmp_path / "venv")
    constraints = ("--constraint", ROOT / "constraints.txt", "--compile-bytecode")
    run(UV, "pip", "install", "--python", tmp_path / "venv", *constraints, source(tmp_path / "source"))
    directory = tmp_path / "a directory with spaces" / ("long" * 30)

    def sandbox(*arguments):
        return qgpu(
            "sandbox",
            *arguments,
            "--dir",
            directory,
            env=env,
            program=tmp_path / "venv/bin/qgpu",
            cwd=tmp_path,
        )

    try:
        refused = sandbox("up", "--set", "policy.cardPolicy=tight")
        assert (refused.returncode, directory.exists()) == (1, False)
        assert "cardPolicy" in refused.stderr
        (tmp_path / "values.yaml").write_text("{memoryUnit: GiB, plugin: {coreOvercommit: 3}}")
        values = ["--values", "values.yaml", "--set", "plugin.coreOvercommit=2", "--set", "image.tag=x"]
        started = sandbox("up", "--nodes", "1", "--cards", "2", "--model", "a100", *values)
        assert started.returncode == 0, started.stderr
        assert "no effect in this sandbox: image.tag\n" in started.stderr
        assert "on 1 node with 2 simulated cards\n" in started.stderr
        kube = Kube(directory / "kubeconfig", directory / "bin/kubectl")
        assert "NVIDIA A100-SXM4-80GB" in kube.kubectl("get", "gpus").stdout
        assert kube.run(pod("first", 30)) == "gpu-1/0"
        with served(directory / "kubeconfig", program=tmp_path / "venv/bin/qgpu") as address:
            assert all(requests.get(address + name, timeout=60).ok for name in ("", "main.js", "page.css"))
        assert "already running" in sandbox("up").stderr
        for component in ("operator", "scheduler", "plugin") if source is from_wheel else ():
            before = set(processes_in(directory))
            assert sandbox("restart", component).returncode == 0
            assert len(before - set(processes_in(directory))) == 1
            assert kube.run(pod(f"after-{component}", 20)) == "gpu-1/0"
        kube.run(pod("in-gib", 10, 2))
        assert allocation(kube.pod("in-gib"))["main"][0]["memoryMiB"] == 2048
        assert kube.get(f"{NODES}/gpu-1")["status"]["capacity"][CORE] == "400"
    finally:
        ended = sandbox("down")
    assert ended.stdout == "The sandbox has ended.\n"
    assert processes_in(directory) == []
    assert "No sandbox is running" in sandbox("down").stdout
    assert "no sandbox is running" in sandbox("restart", "operator").stderr
