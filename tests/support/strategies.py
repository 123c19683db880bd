"""Hypothesis strategies for the engine's values, sized so that both fits and near misses are common."""

from hypothesis import strategies as st

from qgpu.model.cards import Reason
from qgpu.model.policy import Policy, Strategy, Weights
from qgpu.model.request import Role
from tests.support.builders import card, node, request

_cores = st.sampled_from([1, 10, 25, 30, 40, 50, 60, 70, 100, 200])
_memories = st.sampled_from([None, None, 500, 3000, 5000, 9000, 17000])
_early = st.tuples(_cores, _memories, st.sampled_from([Role.INIT, Role.SIDECAR]))
_apps = st.tuples(_cores, _memories, st.just(Role.APP))

requests = (
    st.tuples(st.lists(_early, max_size=2), st.lists(_apps, max_size=3))
    .filter(any)
    .map(lambda parts: request(*parts[0], *parts[1]))
)
policies = st.builds(
    Policy,
    st.sampled_from(Strategy),
    st.sampled_from(Strategy),
    st.sampled_from([Weights(), Weights(0, 1), Weights(1, 0)]),
)
_cards = st.builds(
    card,
    st.sampled_from([0, 0, 0, 30, 40, 50, 70]),
    size=st.sampled_from([8000, 16000, 16000, 24000]),
    closed=st.sampled_from([None] * 8 + [Reason.CORDONED]),
)


def nodes(name):
    return st.lists(_cards, max_size=4).map(lambda cards: node(name, *cards))
