"""Pods a second against stock kube-scheduler, in alternating runs on one control plane."""

import statistics
from collections import defaultdict
from typing import NamedTuple

from benchmarks.scheduling.rig import rig
from benchmarks.scheduling.world import MIXED
from tests.support.accounting import assert_books_are_true


class Variant(NamedTuple):
    mode: str
    policy: str = "binpack"
    soft: str = ""
    """The kind of soft preference that the pods have."""
    queue: bool = False
    """Whether 2,000 pods that cannot fit are waiting."""
    floor: float = 0
    """The least rate that passes, as a multiple of stock's. It leaves room for a shared machine's drift."""
    floor_with_writes: float = 0
    """The same, counted to the last write of any kind."""


VARIANTS = {
    "stock": Variant("stock"),
    "extender": Variant("extender", floor=0.8, floor_with_writes=0.65),
    "extender-adaptive": Variant("extender", "adaptive", floor=0.8),
    "extender-queue": Variant("extender", queue=True, floor=0.8),
    "framework": Variant("framework", floor=1.7),
    "framework-adaptive": Variant("framework", "adaptive", floor=1),
    "framework-queue": Variant("framework", queue=True, floor=1.5),
    "stock-soft": Variant("stock", soft="soft"),
    "extender-soft": Variant("extender", soft="soft", floor=0.7),
    "framework-soft": Variant("framework", soft="soft", floor=1),
    "stock-spread": Variant("stock", soft="spread"),
    "extender-spread": Variant("extender", soft="spread"),
    "framework-spread": Variant("framework", soft="spread"),
}


def once(bench, variant, count):
    ours = variant.mode != "stock"
    bench.reset()
    if ours:
        bench.start_operator()
    bench.start_scheduler(variant.mode)
    if ours:
        bench.kube.set_policy(variant.policy, variant.policy)
    if variant.queue:
        bench.queue()
    bench.wait_until_quiet()
    writes, cpu = bench.writes(), bench.cpu_seconds()
    rate, first = bench.place(bench.pods[variant.soft][:count])
    quiet = bench.wait_until_quiet()
    figures = {"pods/s": rate, "with all writes": count / (quiet - first)}
    figures |= {
        f"{name} ms/pod": 1000 * seconds / count for name, seconds in (bench.cpu_seconds() - cpu).items()
    }
    figures["writes/pod"] = (bench.writes() - writes).total() / count
    if ours:
        figures["refused %"] = (
            100 * bench.metric("qgpu_bind_duration_seconds_count", result="refused") / count
        )
        figures["operator MiB"] = bench.peak_mib()
        assert_books_are_true(bench.kube)
    return figures


def run(nodes, pods, rounds, chosen):
    """Yields each goal that is missed."""
    results = defaultdict(list)
    with rig(nodes, MIXED) as bench:
        print(f"{nodes} nodes, {sum(map(len, bench.world.uuids.values()))} cards, {pods} pods", flush=True)
        for _ in range(rounds):
            for name in chosen:
                results[name].append(figures := once(bench, VARIANTS[name], pods))
                print(f"{name:19}", *(f"{key} {value:.1f};" for key, value in figures.items()), flush=True)
    medians = {
        name: {key: statistics.median(run[key] for run in runs) for key in runs[0]}
        for name, runs in results.items()
    }
    print("\n| Variant | Pods/s | Of stock | With all writes | Writes a pod | Refused % | Operator MiB |")
    for name, median in medians.items():
        variant, rates = VARIANTS[name], [run["pods/s"] for run in results[name]]
        stock = medians.get(f"stock-{variant.soft}".rstrip("-"))
        ratio, whole = (
            median[key] / stock[key] if stock else float("nan") for key in ("pods/s", "with all writes")
        )
        refused, memory = (
            max(run.get(key, 0) for run in results[name]) for key in ("refused %", "operator MiB")
        )
        print(
            f"| {name} | {median['pods/s']:.0f} ({min(rates):.0f} to {max(rates):.0f}) | {ratio:.2f} "
            f"| {whole:.2f} | {median['writes/pod']:.1f} "
            f"| {refused:.1f} | {memory:.0f} |"
        )
        if ratio < variant.floor:
            yield f"{name}: {ratio:.2f} of the stock rate"
        if whole < variant.floor_with_writes:
            yield f"{name}: {whole:.2f} of the stock rate, with all writes"
        if refused >= 1 or memory >= 300:
            yield f"{name}: {refused:.1f} % of binds refused, and {memory:.0f} MiB"
