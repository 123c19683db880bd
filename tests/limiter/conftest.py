import functools
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import pytest

from tests.limiter import toolchain
from tests.limiter.rig import Node
from tests.limiter.toolchain import Build


@pytest.fixture(scope="session")
def builds(tmp_path_factory: pytest.TempPathFactory) -> Callable[[str], Build]:
    if reason := toolchain.missing():
        pytest.skip(reason)
    return functools.cache(lambda flavour: Build(tmp_path_factory.mktemp(flavour), flavour))


@pytest.fixture(params=list(toolchain.SANITIZERS))
def node(request: pytest.FixtureRequest, builds: Callable[[str], Build], tmp_path: Path) -> Iterator[Node]:
    """Runs the test three times: with the shipped build, and under each set of sanitizers."""
    build = builds(request.param)
    if absent := [runtime for runtime in build.runtimes if not Path(runtime).is_absolute()]:
        pytest.skip(f"gcc has no {absent[0]}: install its sanitizer libraries")
    with closing(Node(tmp_path, build)) as made:
        yield made


@pytest.fixture
def release_node(builds: Callable[[str], Build], tmp_path: Path) -> Iterator[Node]:
    with closing(Node(tmp_path, builds("release"))) as made:
        yield made
