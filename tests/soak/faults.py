"""The faults. Each returns once it is undone; the next may begin while the cluster still recovers."""

import signal
import time

from tests.support.waiting import eventually


class Faults:
    def __init__(self, lab, steady_kube, checker, relay, draw):
        self._lab, self._kube, self._checker, self._relay, self._draw = lab, steady_kube, checker, relay, draw
        self.kinds = [
            self.kill_operator,
            self.kill_scheduler,
            self.kill_plugin,
            self.kill_api_server,
            self.pause_leader_past_its_lease,
            self.cut_watches,
            self.stall_watches,
            self.compact_etcd,
            self.lose_card,
            self.fatal_xid,
            self.delete_node,
        ]

    def _leader(self):
        return eventually(self._lab.leader, seconds=120).suffix

    def _node(self):
        return self._draw.choice(self._lab.record().nodes).name

    def _last_a_while(self):
        time.sleep(self._draw.uniform(1, 3))

    def kill_operator(self):
        self._lab.supervisor.send(f"operator{self._leader()}", signal.SIGKILL)

    def kill_scheduler(self):
        self._lab.supervisor.send(f"scheduler{self._leader()}", signal.SIGKILL)

    def kill_plugin(self):
        self._lab.supervisor.send(f"plugin-{self._node()}", signal.SIGKILL)

    def kill_api_server(self):
        self._lab.supervisor.send("apiserver", signal.SIGKILL)

    def pause_leader_past_its_lease(self):
        suffix = self._leader()
        with self._lab.paused(f"operator{suffix}", f"scheduler{suffix}"):
            self._leader()
            self._last_a_while()

    def cut_watches(self):
        self._relay.cut()

    def stall_watches(self):
        self._relay.stall()

    def compact_etcd(self):
        """While the watches are cut, so that they come back to a history that is gone."""
        self._relay.refusing = True
        self._relay.cut()
        self._last_a_while()
        self._lab.compact(self._checker.revision)
        self._relay.refusing = False

    def lose_card(self):
        node, index = self._node(), self._draw.randrange(4)
        for lost in (True, False):
            with self._lab.editing_cards(node) as cards:
                cards[index]["lost"] = lost
            if lost:
                self._last_a_while()

    def fatal_xid(self):
        with self._lab.editing_cards(self._node()) as cards:
            self._draw.choice(cards).setdefault("xids", []).append(79)
        self._last_a_while()
        self.clear_xids()

    def clear_xids(self):
        self._kube.kubectl("annotate", "gpus", "--all", "--overwrite", "qgpu.io/clear-xid=true", check=False)

    def delete_node(self):
        self._kube.kubectl("delete", "node", self._node(), "--ignore-not-found", "--wait=false")
