"""What `qgpu sandbox up` says when it cannot have its programs, and what they are built from."""

import asyncio
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from qgpu.model.errors import QGPUError
from qgpu_sandbox import framework, manifests
from qgpu_sandbox.programs import kubernetes_programs
from qgpu_sandbox.releases import patterns


@pytest.fixture(autouse=True)
def bare_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("QGPU_FRAMEWORK_BIN", raising=False)


def scheduler():
    return framework.framework_scheduler(Console(quiet=True))


def test_without_go():
    with pytest.raises(QGPUError, match=r"needs Go 1\.26 or later; run `make framework`"):
        scheduler()


@pytest.mark.parametrize(("version", "will_do"), [("1.25.8", False), ("1.26rc1", True), ("1.100.0", True)])
def test_an_old_go_counts_as_none(tmp_path, version, will_do):
    (tmp_path / "go").write_text(f"#!/bin/sh\necho go version go{version} linux/amd64\n")
    (tmp_path / "go").chmod(0o755)
    assert (framework.find_go() is not None) == will_do


def test_outside_a_checkout_only_a_built_program_will_do(monkeypatch, tmp_path):
    monkeypatch.setattr(framework, "SOURCE", tmp_path)
    with pytest.raises(QGPUError, match=r"--editable \.` in a checkout of qGPU, or point QGPU_FRAMEWORK_BIN"):
        scheduler()
    monkeypatch.setenv("QGPU_FRAMEWORK_BIN", str(tmp_path))
    with pytest.raises(QGPUError, match="name the file itself"):
        scheduler()
    (tmp_path / "built").touch(0o755)
    monkeypatch.setenv("QGPU_FRAMEWORK_BIN", str(tmp_path / "built"))
    assert scheduler() == tmp_path / "built"


@pytest.mark.parametrize("version", ["v1.30.3", "v1.33.9", "v1.38.0"])
def test_an_unsupported_cluster(version):
    with pytest.raises(QGPUError, match=f"1.34 to 1.37, not {version}; use --mode extender"):
        framework.check_cluster(version)


def test_the_chart_allows_the_clusters_that_the_compiled_scheduler_can_emulate():
    settings, module = manifests.framework_settings(), (framework.SOURCE / "go.mod").read_text()
    assert f"k8s.io/kubernetes v{settings['version']}\n" in module
    minor = int(settings["version"].split(".")[1])
    assert settings["clusters"] == [f"1.{each}" for each in range(minor - 3, minor + 1)]


def test_staging_modules_are_required_at_the_version_that_replaces_them():
    """Otherwise Go would compile them once for the scheduler, and again for the rest of Kubernetes."""
    module = (framework.SOURCE / "go.mod").read_text()
    replaced = dict(re.findall(r"=> (\S+) (\S+)", module))
    required = {name: version for name, version in re.findall(r"\t(\S+) (v\S+)", module) if name in replaced}
    assert "k8s.io/client-go" in required
    assert required.items() <= replaced.items()


@pytest.mark.parametrize("version", ["1.37", "1.37.x", "2.0.0", "1.37.2 1.36.3"])
def test_a_version_to_compile_must_be_one_release(monkeypatch, version):
    monkeypatch.delenv("QGPU_KUBERNETES_BIN", raising=False)
    monkeypatch.setenv("QGPU_KUBERNETES_VERSION", version)
    with pytest.raises(QGPUError, match=r"must name one release, such as 1\.37\.2"):
        asyncio.run(kubernetes_programs(Console(quiet=True)))


PACKAGES = st.sets(st.lists(st.sampled_from(["a", "ab", "b"]), min_size=1, max_size=3).map("/".join))


@given(packages=PACKAGES, shared=PACKAGES)
def test_exactly_the_packages_that_are_not_shared_are_compiled_unoptimised(packages, shared):
    def matches(pattern, package):
        return package == pattern or (pattern.endswith("/...") and f"{package}/".startswith(pattern[:-3]))

    chosen = patterns(packages, shared)
    assert {p for p in packages | shared if any(matches(each, p) for each in chosen)} == packages - shared
