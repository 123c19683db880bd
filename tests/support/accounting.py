"""What pods take of each card, worked out from the API alone. It shares no code with the product."""

from collections import defaultdict

from tests.support.builders import ALLOCATION
from tests.support.kube import allocation


def holds_cards(pod):
    return ALLOCATION in pod["metadata"].get("annotations", {}) and pod["status"]["phase"] not in (
        "Succeeded",
        "Failed",
    )


def pod_use(pod, grants=None):
    """(core, MiB) by UUID: walks the pod's life and keeps the most that is in use at any point."""
    grants = grants or allocation(pod)
    now, most = defaultdict(lambda: [0, 0]), defaultdict(lambda: [0, 0])

    def change(container, sign):
        for grant in grants.get(container["name"], []):
            for axis, key in enumerate(("core", "memoryMiB")):
                now[grant["uuid"]][axis] += sign * grant[key]
                most[grant["uuid"]][axis] = max(most[grant["uuid"]][axis], now[grant["uuid"]][axis])

    for container in pod["spec"].get("initContainers", []):
        change(container, +1)
        if container.get("restartPolicy") != "Always":
            change(container, -1)
    for container in pod["spec"]["containers"]:
        change(container, +1)
    return {uuid: tuple(amount) for uuid, amount in most.items()}


def card_use(pods):
    used = defaultdict(lambda: (0, 0))
    for pod in filter(holds_cards, pods):
        for uuid, (core, memory) in pod_use(pod).items():
            used[uuid] = (used[uuid][0] + core, used[uuid][1] + memory)
    return used


def assert_books_are_true(kube):
    """No card is overfilled, and each GPU object's status says what the pods say."""
    used = card_use(kube.items("/api/v1/pods"))
    for card, gpu in kube.gpus().items():
        core, memory = used[gpu["spec"]["uuid"]]
        assert core <= 100, card
        assert memory <= gpu["spec"]["memoryMiB"], card
        assert gpu.get("status", {}).get("allocated") == {"core": core, "memoryMiB": memory}, card
    return True
