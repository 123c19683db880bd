"""How soon a pod that waited, or whose Binding failed, is bound while other pods arrive steadily."""

import contextlib
import statistics
import tempfile
import threading
import time
from pathlib import Path

from benchmarks.scheduling.rig import PATIENCE, rig
from benchmarks.scheduling.world import MIXED
from tests.support.binding_gate import binding_gate
from tests.support.builders import on_node, pod
from tests.support.kube import NODES
from tests.support.waiting import eventually

ARRIVALS_A_SECOND, LIMIT_SECONDS = 20, 10
_TAINT = {"key": "bench", "effect": "NoSchedule"}


@contextlib.contextmanager
def steady_arrivals(bench):
    done = threading.Event()

    def arrive():
        for each in bench.pods[""]:
            if done.wait(1 / ARRIVALS_A_SECOND):
                return
            bench.load([each])

    thread = threading.Thread(target=arrive)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def wait_until_bound(kube, name):
    eventually(lambda: kube.pod(name)["spec"].get("nodeName"), PATIENCE, every=0.1)


def once(bench, mode, rounds):
    """The pods that are timed are last in the queue, and take turns on a node that no others tolerate."""
    kube, (node, (_, _, cards, _)) = bench.kube, next(iter(bench.world.kinds.items()))
    there = {**on_node(node), "tolerations": [{"key": _TAINT["key"], "operator": "Exists"}]}
    bench.reset()
    bench.start_operator()
    bench.start_scheduler(mode)
    kube.patch(f"{NODES}/{node}", {"spec": {"taints": [_TAINT]}})
    bench.queue()
    for number in range(rounds + 1):
        kube.create(pod(f"turn-{number}", 100 * cards, **there))
        kube.pending(f"turn-{number}", "qGPU") if number else wait_until_bound(kube, "turn-0")
    bench.wait_until_quiet()
    woken, attempts = [], {}

    def fail_once(name):
        attempts.setdefault(name, []).append(time.monotonic())
        return 403 if name.startswith("fails") and len(attempts[name]) == 1 else None

    with steady_arrivals(bench):
        for _ in range(rounds):
            (holder,) = kube.pods(fieldSelector=f"spec.nodeName={node}")
            kube.remove(holder, force=True)
            began = time.monotonic()
            eventually(lambda: kube.pods(fieldSelector=f"spec.nodeName={node}"), PATIENCE, every=0.1)
            woken.append(time.monotonic() - began)
        with tempfile.TemporaryDirectory() as scratch, binding_gate(kube, Path(scratch), fail_once):
            for number in range(rounds):
                kube.create(pod(f"fails-{number}", 10))
                wait_until_bound(kube, f"fails-{number}")
    return woken, [each[1] - each[0] for name, each in attempts.items() if name.startswith("fails")]


def run(nodes, rounds):
    """Yields each goal that is missed."""
    with rig(nodes, MIXED) as bench:
        print("\n| Mode | Bound after room appears, s | Retried after a failed Binding, s |")
        for mode in ("extender", "framework"):
            times = once(bench, mode, rounds)
            cells = (f"{statistics.median(each):.1f} ({min(each):.1f} to {max(each):.1f})" for each in times)
            print(f"| {mode} | {' | '.join(cells)} |", flush=True)
            if (slowest := max(map(max, times))) > LIMIT_SECONDS:
                yield f"{mode}: behind a long queue, a retry takes {slowest:.0f} s"
