"""A TCP relay on loopback in front of the real API server, which can cut or stall what passes."""

import contextlib
import socket
import threading

import yaml


class Relay:
    def __init__(self, *ports):
        """With several ports it takes the first that answers, as a Service would."""
        self._ports = ports
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._links = set()
        self._stalled = set()
        self.refusing = False
        self.swallowing_replies = False
        threading.Thread(target=self._accept, daemon=True).start()

    def redirect(self, kubeconfig):
        config = yaml.safe_load(kubeconfig.read_text())
        config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{self.port}"
        kubeconfig.write_text(yaml.safe_dump(config))

    def cut(self):
        for link in list(self._links):
            self._close(link)

    def stall(self):
        """The connections that are open now go silent for good, without closing."""
        self._stalled |= self._links

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = self._connect()
                if server is None:
                    client.close()
                    continue
                link = (client, server)
                self._links.add(link)
                for end in link:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for source, sink in (link, link[::-1]):
                    threading.Thread(target=self._pump, args=(link, source, sink), daemon=True).start()

    def _connect(self):
        for port in () if self.refusing else self._ports:
            with contextlib.suppress(OSError):
                return socket.create_connection(("127.0.0.1", port))
        return None

    def _pump(self, link, source, sink):
        is_reply = sink is link[0]
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if link not in self._stalled and not (is_reply and self.swallowing_replies):
                    sink.sendall(data)
        if not (is_reply and link in self._stalled):
            self._close(link)

    def _close(self, link):
        self._links.discard(link)
        self._stalled.discard(link)
        for end in link:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()
