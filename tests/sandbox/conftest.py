"""Each module gets its own sandbox, of its PLAN or else of two nodes with two T4s. Each test starts empty.

A module with `BOTH_MODES = True` runs twice: with the extender, and with the scheduler framework.
"""

import itertools
import os

import pytest

from qgpu_sandbox.topology import uniform
from tests.support.sandboxes import Lab

_numbers = itertools.count(1)


def pytest_generate_tests(metafunc):
    if getattr(metafunc.module, "BOTH_MODES", False) and "mode" in metafunc.fixturenames:
        modes = ["extender", pytest.param("framework", marks=pytest.mark.framework)]
        metafunc.parametrize("mode", modes, indirect=True, scope="module")


@pytest.fixture(scope="module")
def mode(request):
    return getattr(request, "param", "extender")


@pytest.fixture(scope="module")
def lab(request, tmp_path_factory, mode):
    plan = getattr(request.module, "PLAN", uniform(2, 2, "T4"))
    options = {"mode": mode, **getattr(request.module, "OPTIONS", {})}
    with Lab.started(tmp_path_factory.mktemp("sandbox"), plan, **options) as lab:
        with pytest.MonkeyPatch.context() as patch:  # the CLI runs kubectl
            patch.setenv("PATH", str(lab.kubectl.parent), prepend=os.pathsep)
            yield lab
        lab.assert_no_tracebacks()


@pytest.fixture
def kube(lab):
    lab.wait()
    kube = lab.kube()
    kube.enter_namespace(f"test-{next(_numbers)}")
    yield kube
    lab.wait()
    kube.empty_namespace()
    kube.set_policy()
