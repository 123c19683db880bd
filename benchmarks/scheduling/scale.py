"""How the operator's start, memory and decisions grow: 8 cards and 10 running pods to a node."""

import contextlib
import http.client
import json
import ssl
import statistics
import threading
import time

from benchmarks.scheduling.rig import rig
from benchmarks.scheduling.world import EIGHTS, NAMESPACE

_IDLE_SECONDS = 45
_GROWING = ("ready, s", "peak MiB", "binpack p50, ms", "adaptive p50, ms", "refusal p50, ms")


def round_trip(connection, path, body):
    began = time.perf_counter()
    connection.request("POST", path, body, {"Content-Type": "application/json"})
    answer = connection.getresponse()
    content = answer.read()
    taken = 1000 * (time.perf_counter() - began)
    assert answer.status == 200, content
    return taken, content


def percentiles(name, times):
    return {
        f"{name} p50, ms": statistics.median(times),
        f"{name} p99, ms": statistics.quantiles(times, n=100)[98],
    }


def filter_times(bench, pods, fits):
    """Whole calls as kube-scheduler makes them, with every node's name. Each that fits changes the ledger."""
    names, times = json.dumps(list(bench.world.kinds)), []
    with contextlib.closing(
        http.client.HTTPConnection("127.0.0.1", bench.replica.extender_port)
    ) as connection:
        placed = 0
        for _, pod in pods:
            taken, content = round_trip(
                connection, "/filter", f'{{"Pod": {json.dumps(pod)}, "NodeNames": {names}}}'.encode()
            )
            assert not content.startswith(b'{"Error"'), content
            placed += not content.startswith(b'{"NodeNames":[]')
            times.append(taken)
        for _, pod in pods:
            round_trip(connection, "/framework/unreserve", json.dumps({"PodUID": pod["metadata"]["uid"]}))
    assert placed > 0.9 * len(pods) if fits else not placed
    return times


def decisions(bench):
    """By the operator's own clock, so without HTTP and JSON: how many took under 5 ms, of how many."""
    return [bench.metric("qgpu_decision_duration_seconds_bucket", le=limit) for limit in ("0.005", "+Inf")]


def during_resync(bench):
    """Admission and the extender are called all the while."""
    pod, trusting = bench.pods[""][0][1], ssl.create_default_context()
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
    review = {
        "request": {
            "uid": "1",
            "namespace": NAMESPACE,
            "operation": "CREATE",
            "kind": {"kind": "Pod"},
            "object": pod,
        }
    }
    calls = {
        "admission": (
            http.client.HTTPSConnection("127.0.0.1", bench.replica.webhook_port, context=trusting),
            "/mutate-pod",
            review,
        ),
        "extender": (
            http.client.HTTPConnection("127.0.0.1", bench.replica.extender_port),
            "/prioritize",
            {"Pod": pod, "NodeNames": list(bench.world.kinds)[:100]},
        ),
    }
    times, done = {name: [] for name in calls}, threading.Event()

    def probe():
        while not done.wait(0.05):
            for name, (connection, path, body) in calls.items():
                times[name].append(round_trip(connection, path, json.dumps(body))[0])

    thread = threading.Thread(target=probe)
    thread.start()
    try:
        bench.force_resync()
    finally:
        done.set()
        thread.join()
    return {f"slowest {name} call in a resync, ms": max(each) for name, each in times.items()}


def measure(nodes):
    with rig(nodes, EIGHTS, placed=10 * nodes) as bench:
        bench.wait_until_quiet()
        figures = {"ready, s": bench.start_operator(), **during_resync(bench)}
        figures["taking the lead, s"] = bench.start_scheduler("extender")
        bench.wait_until_quiet()
        writes, cpu = bench.writes(), bench.cpu_seconds()["operator"]
        time.sleep(_IDLE_SECONDS)
        figures["idle operator, % of a core"] = 100 * (bench.cpu_seconds()["operator"] - cpu) / _IDLE_SECONDS
        figures["writes while idle"] = (bench.writes() - writes).total()
        for policy in ("adaptive", "binpack"):
            bench.kube.set_policy(policy, policy)
            quick, every = decisions(bench)
            figures |= percentiles(policy, filter_times(bench, bench.pods[""][:500], fits=True))
            now = decisions(bench)
            figures[f"{policy}, % decided within 5 ms"] = 100 * (now[0] - quick) / (now[1] - every)
            bench.wait_until_quiet()
        figures |= percentiles("refusal", filter_times(bench, bench.unfit[:200], fits=False))
        figures["extender, pods/s"] = bench.place(bench.pods[""][500:800])[0]
        bench.start_scheduler("framework")
        bench.wait_until_quiet()
        figures["framework, pods/s"] = bench.place(bench.pods[""][800:1300])[0]
        bench.queue()
        bench.wait_until_quiet()
        figures["taking the lead behind a queue, s"] = bench.start_scheduler("framework")
        bench.metric("qgpu_leader")  # a scrape's memory counts too
        return figures | {"peak MiB": bench.peak_mib()}


def run(sizes):
    """Yields each goal that is missed."""
    results = {}
    for nodes in sizes:
        results[nodes] = measure(nodes)
        print(nodes, {key: round(value, 1) for key, value in results[nodes].items()}, flush=True)
    small, large = results[min(sizes)], results[max(sizes)]
    print(f"\n| Nodes | {' | '.join(map(str, sizes))} |")
    for key in large:
        print(f"| {key} | {' | '.join(f'{results[nodes][key]:.1f}' for nodes in sizes)} |")
    yield from (
        f"{key} grows faster than the cluster"
        for key in _GROWING
        if large[key] / small[key] > max(sizes) / min(sizes)
    )
    limits = {"ready, s": 75, "taking the lead, s": 3, "peak MiB": 1024, "writes while idle": 0}
    yield from (
        f"{key} is {large[key]:.1f}, over {limit}" for key, limit in limits.items() if large[key] > limit
    )
    yield from (
        f"{key} is {large[key]:.1f}" for key in large if key.endswith("within 5 ms") and large[key] < 99
    )
