"""Which waiting pods are called back, in virtual time."""

import msgspec
import pytest

from qgpu.apis.objects import Pod
from qgpu.ledger.ledger import Ledger
from qgpu.model.cards import Reason
from qgpu.placement.refusal import Refusal
from qgpu_operator.scheduler.requeue import Requeuer
from tests.support.builders import app, card, node, request
from tests.support.clock import FakeClock


@pytest.fixture
def calls():
    """The pods touched in each second, of 100 that wait for one free card. None of them ever answers."""
    ledger, (only,) = Ledger(), node("a", card()).cards
    ledger.set_card("object", "a", only)
    ledger.set_offered("a", only.capacity)
    clock = FakeClock()
    requeuer = Requeuer(ledger, clock)
    for number in range(100):
        stored = msgspec.convert({"metadata": {"uid": str(number)}, "spec": {"priority": -number}}, Pod)
        requeuer.add(stored, request(app(100)), frozenset(), Reason.FULL)
    clock.now = 1
    requeuer.nodes_changed({"a"})
    touched = []
    while clock.now < 20:
        touched.append([int(waiter.pod.uid) for waiter in requeuer.due()])
        clock.now += 1
    return touched


def test_at_first_only_as_many_as_would_fit(calls):
    assert calls[:2] == [[0], []]


def test_pods_that_something_else_blocks_do_not_starve_the_last(calls):
    assert any(99 in touched for touched in calls)


@pytest.mark.parametrize(("queue", "words"), [(5, "now"), (500, "before")])
def test_a_long_queue_keeps_its_words_until_the_reason_changes(queue, words):
    requeuer = Requeuer(Ledger(), FakeClock())
    for uid in range(queue):
        requeuer.debounce(uid, Refusal(Reason.FULL, "before"))
    assert requeuer.debounce(0, Refusal(Reason.FULL, "now")).detail == words
    assert requeuer.debounce(0, Refusal(Reason.FRAGMENTED, "other")).detail == "other"


def test_pods_that_are_refused_again_do_not_starve_the_last():
    ledger, (only,), clock = Ledger(), node("a", card()).cards, FakeClock()
    ledger.set_card("object", "a", only)
    ledger.set_offered("a", only.capacity)
    requeuer = Requeuer(ledger, clock)

    def refuse(uid):
        requeuer.remove(uid)
        stored = msgspec.convert({"metadata": {"uid": uid}, "spec": {"priority": -int(uid)}}, Pod)
        requeuer.add(stored, request(app(100)), frozenset(), Reason.FULL)

    for number in range(100):
        refuse(str(number))
    clock.now, touched = 1, []
    requeuer.nodes_changed({"a"})
    while clock.now < 10:
        for waiter in requeuer.due():
            touched.append(waiter.pod.uid)
            refuse(waiter.pod.uid)
        clock.now += 1
    assert touched == list(map(str, range(100)))
