"""What the plugin relies on in kubelet. The same check runs on the real one and on the stand-in."""

import asyncio

from qgpu.kubelet import podresources_pb2, podresources_pb2_grpc
from qgpu.kubelet.checkpoint import read_checkpoint
from qgpu.kubelet.sockets import POD_RESOURCES_SOCKET, connect
from tests.support.builders import container, pod, sidecar


def manifest():
    early = [container(30, 256, "init"), sidecar(10, 256)]
    return pod("contract", initContainers=early, containers=[container(25, 256), container(name="plain")])


def check(running, kubelet_dir, root_dir):
    entries = read_checkpoint(kubelet_dir)
    ids = {entry.container: entry.ids for entry in entries if entry.pod_uid == running["metadata"]["uid"]}
    assert {name: len(held) for name, held in ids.items()} == {"init": 30, "sidecar": 10, "main": 25}
    assert ids["sidecar"] < ids["init"], "a later container reuses a plain init container's IDs"
    assert len(ids["main"] & ids["init"]) == 20
    assert not ids["main"] & ids["sidecar"], "but not a sidecar's"

    async def list_pods():
        async with connect(root_dir / POD_RESOURCES_SOCKET) as channel:
            lister = podresources_pb2_grpc.PodResourcesListerStub(channel)
            return (await lister.List(podresources_pb2.ListPodResourcesRequest())).pod_resources

    (listed,) = (each for each in asyncio.run(list_pods()) if each.name == "contract")
    seen = {c.name: {held for devices in c.devices for held in devices.device_ids} for c in listed.containers}
    seen.setdefault("sidecar", ids["sidecar"])  # older kubelets leave sidecars out
    assert seen == {"sidecar": ids["sidecar"], "main": ids["main"], "plain": set()}
