"""Mistakes on the command line get one clear line."""

import json
import socket

import pytest

from qgpu_sandbox.topology import from_file
from tests.support.builders import ROOT
from tests.support.sandboxes import qgpu


def one_line(done):
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    return done.stderr


@pytest.mark.parametrize("content", [None, "", "just text", "{broken"])
def test_no_usable_kubeconfig(tmp_path, content):
    if content is not None:
        (tmp_path / "config").write_text(content)
    assert "set KUBECONFIG" in one_line(qgpu("status", env={"KUBECONFIG": tmp_path / "config"}))


def test_a_cluster_that_does_not_answer(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
            "clusters": [
                {"name": "c", "cluster": {"server": f"https://127.0.0.1:{closed.getsockname()[1]}"}}
            ],
            "users": [{"name": "c", "user": {"token": "t"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        assert "cannot reach the cluster" in one_line(qgpu("status", "--kubeconfig", tmp_path / "config"))


@pytest.mark.parametrize(
    ("arguments", "cluster", "complaint"),
    [
        (["--nodes", "1000"], None, "give 1 to 32"),
        (["--model", "Voodoo"], None, "choose one of T4"),
        (["--cluster", "missing.json"], None, "cannot read missing.json"),
        (["--nodes", "2"], '{"nodes": [{"name": "a"}]}', "leave out --nodes"),
        ([], '{"nodes": [{"name": "a", "gpus": []}]}', "unknown field `gpus`"),
        ([], '{"nodes": [{"name": "../a"}]}', "is no node name"),
        ([], '{"nodes": [{"name": "a"}, {"name": "a"}]}', "two nodes named a"),
        ([], '{"nodes": [', "write it like"),
    ],
)
def test_a_sandbox_that_cannot_be(tmp_path, arguments, cluster, complaint):
    if cluster:
        (tmp_path / "cluster.json").write_text(cluster)
        arguments = [*arguments, "--cluster", "cluster.json"]
    assert complaint in one_line(qgpu("sandbox", "up", *arguments, cwd=tmp_path))
    assert not (tmp_path / ".sandbox").exists()


def test_a_directory_with_someones_files_is_left_alone(tmp_path):
    (tmp_path / "kubeconfig").write_text("precious")
    (tmp_path / "sandbox.json").write_text("{}")
    assert "is in the way" in one_line(qgpu("sandbox", "up", "--dir", tmp_path))
    assert "No sandbox" in qgpu("sandbox", "down", "--dir", tmp_path).stdout
    assert (tmp_path / "kubeconfig").read_text() == "precious"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_cluster_file_as_windows_saves_it(tmp_path, encoding):
    example = ROOT / "examples/mixed-cluster.json"
    (tmp_path / "saved").write_bytes(
        example.read_text().replace("\n", "\r\n").replace("  ", "\t").encode(encoding)
    )
    assert from_file(tmp_path / "saved") == from_file(example)
