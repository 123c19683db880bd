"""The nodes, cards and pods of a benchmark, as copies of objects that a running sandbox made."""

import json
import random
import uuid

from qgpu.model.names import MODEL_LABEL
from qgpu_operator.controllers.model_labels import label_value
from tests.support.builders import ALLOCATION, CORE, MEMORY, container, pod
from tests.support.kube import NODES
from tests.support.workloads import deploy

NAMESPACE = "bench"
# Model, MiB, cards and CPUs, with the share of the nodes: about 5 cards a node, as in Alibaba's trace.
MIXED = [
    (("Tesla T4", 15360, 2, 104), 48),
    (("NVIDIA A10", 23028, 8, 96), 45),
    (("Tesla V100", 32768, 8, 128), 7),
]
EIGHTS = [(("NVIDIA A10", 23028, 8, 96), 70), (("NVIDIA H100", 81559, 8, 128), 30)]
_SHARES = [(core, memory) for core in (5, 10, 20, 25, 30, 50, 65, 80) for memory in (None, 2048, 6000)]
_IN_ZONE = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["z0"]}]}
_OVER_ZONES = {"maxSkew": 1, "topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "burst"}}}
SOFT = {
    "": {},
    "soft": {
        "affinity": {
            "nodeAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 10, "preference": _IN_ZONE}]
            }
        }
    },
    "spread": {
        "labels": {"app": "burst"},
        "topologySpreadConstraints": [{**_OVER_ZONES, "whenUnsatisfiable": "ScheduleAnyway"}],
    },
}
"""The fields of a pod with each kind of soft preference."""


class World:
    def __init__(self, kube, node_count, kinds):
        """The sandbox's first node must have 8 cards."""
        self._kube, self._draw = kube, random.Random(1)
        kube.enter_namespace(NAMESPACE)
        deploy(kube, pod("model", 10))
        (self._running,) = kube.pods().values()
        self._node, self._gpu = kube.get(f"{NODES}/gpu-1"), kube.gpus()["gpu-1/0"]
        kube.empty_namespace()
        self._admitted = {}
        chosen = self._draw.choices([kind for kind, _ in kinds], [share for _, share in kinds], k=node_count)
        self.kinds = {f"node-{number:05}": kind for number, kind in enumerate(chosen)}
        self.uuids = {
            name: [f"GPU-{self._uid()}" for _ in range(kind[2])] for name, kind in self.kinds.items()
        }
        self._uids, self._holders = {}, {}

    def _uid(self):
        return str(uuid.UUID(int=self._draw.getrandbits(128), version=4))

    def _copy(self, model, kind, name, uid=None):
        item = json.loads(json.dumps(model))
        item["metadata"].pop("resourceVersion", None)
        item["metadata"] |= {"name": name, "uid": uid or self._uids.setdefault(name, self._uid())}
        return {"apiVersion": "v1", "kind": kind, **item}

    def nodes(self):
        for number, (name, (model, mib, cards, cpus)) in enumerate(self.kinds.items()):
            node = self._copy(self._node, "Node", name)
            node["metadata"]["labels"] |= {"kubernetes.io/hostname": name, "zone": f"z{number % 3}"}
            node["metadata"]["labels"][MODEL_LABEL] = label_value([model])
            for part in ("capacity", "allocatable"):
                node["status"][part] |= {"cpu": str(cpus), CORE: str(100 * cards), MEMORY: str(mib * cards)}
            yield f"minions/{name}", node

    def gpus(self):
        """With the status that the operator would give them."""
        for node, (model, mib, _, _) in self.kinds.items():
            for index, card in enumerate(self.uuids[node]):
                gpu = self._copy(self._gpu, "GPU", f"{node}-{card[4:12]}")
                gpu["metadata"]["labels"]["qgpu.io/node"] = node
                gpu["metadata"]["ownerReferences"][0] |= {"name": node, "uid": self._uids[node]}
                links = [{"uuid": other, "type": "PCIeSwitch"} for other in self.uuids[node] if other != card]
                gpu["spec"] |= {
                    "nodeName": node,
                    "index": index,
                    "uuid": card,
                    "model": model,
                    "memoryMiB": mib,
                }
                gpu["spec"]["topology"] = {"numaNode": 0, "links": links}
                holders = sorted(self._holders.get(card, []), key=lambda holder: holder["pod"])
                core, memory = (sum(holder[key] for holder in holders) for key in ("core", "memoryMiB"))
                gpu["status"] |= {
                    "allocated": {"core": core, "memoryMiB": memory},
                    "allocations": holders,
                    "summary": {"core": f"{core}/100", "memory": f"{memory}/{mib}", "pods": len(holders)},
                }
                yield f"qgpu.io/gpus/{gpu['metadata']['name']}", gpu

    def placed(self, count):
        """Running pods, scattered at random so that few nodes are alike. Call it before `gpus`."""
        cards = [
            (node, index, card) for node, uuids in self.uuids.items() for index, card in enumerate(uuids)
        ]
        for number in range(count):
            while True:
                (node, index, card), core = (
                    self._draw.choice(cards),
                    self._draw.choice([5, 10, 20, 30, 50, 80, 100]),
                )
                if core + sum(holder["core"] for holder in self._holders.setdefault(card, [])) <= 100:
                    break
            item = self._copy(self._running, "Pod", name := f"placed-{number}", self._uid())
            grant = {"core": core, "memoryMiB": self.kinds[node][1] * core // 100}
            self._holders[card].append({"namespace": NAMESPACE, "pod": name, "container": "main", **grant})
            record = {
                "version": 1,
                "boundAt": "2026-01-01T00:00:00.000000Z",
                "containers": {"main": [{"uuid": card, "index": index, **grant}]},
            }
            item["metadata"]["annotations"][ALLOCATION] = json.dumps(record)
            item["spec"]["nodeName"] = node
            item["spec"]["containers"][0]["resources"] = {
                "limits": {CORE: str(core)},
                "requests": {CORE: str(core), "cpu": str(self._draw.randint(1, 6)), "memory": "16Gi"},
            }
            yield f"pods/{NAMESPACE}/{name}", item

    def burst(self, count, soft="", name="burst"):
        """70 % shares, 20 % one card, 5 % several cards, and 5 % two containers with shares."""
        draw = random.Random(2)
        for number in range(count):
            (shape,) = draw.choices(
                [
                    [draw.choice(_SHARES)],
                    [(100, None)],
                    [(draw.choice([200, 400]), None)],
                    [(20, 2048), (draw.choice([10, 50]), None)],
                ],
                [70, 20, 5, 5],
            )
            yield self._pending(f"{name}-{number}", shape, draw.choice([2, 4, 8]), soft)

    def workers(self, count, is_gang):
        for number in range(count):
            key, item = self._pending(f"worker-{number}", [(100, None)], 4, "")
            if is_gang:
                item["metadata"] |= {
                    "labels": {"qgpu.io/gang": "g"},
                    "annotations": {"qgpu.io/gang-size": str(count)},
                }
            yield key, item

    def unfit(self, count):
        for number in range(count):
            yield self._pending(
                f"unfit-{number}", [(10, 100_000 + number % 50)] if number % 2 else [(1600, None)], 2, ""
            )

    def _pending(self, name, shape, cpus, soft):
        if (key := (tuple(shape), cpus, soft)) not in self._admitted:
            containers = [container(*each, name=f"c{number}") for number, each in enumerate(shape)]
            containers[0]["resources"]["requests"] = {"cpu": cpus, "memory": f"{4 * cpus}Gi"}
            manifest = pod("pending", containers=containers, **SOFT[soft])
            self._admitted[key] = self._kube.post(self._kube.path(), manifest, dryRun="All")
        return f"pods/{NAMESPACE}/{name}", self._copy(self._admitted[key], "Pod", name, str(uuid.uuid4()))
