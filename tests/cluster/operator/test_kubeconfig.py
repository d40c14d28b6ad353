"""What a kubeconfig asks for holds in both clients."""

import asyncio
import base64
import json
import os
import pty
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import quote

import pytest

from gpurdma.kube.api import NODES, ApiError
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.client import Client
from gpurdma.kube.credentials import ClusterError, find_credentials
from tests.lab.proxy import Proxy

WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


def through_client(find, *request):
    return Client(find, attempts=1).request(*request)


def through_async_client(find, *request):
    async def run():
        async with AsyncClient(find) as client:
            try:
                return await client.request(*request)
            except ApiError:
                # It leaves the second attempt to its caller.
                return await client.request(*request)

    return asyncio.run(run())


BOTH = pytest.mark.parametrize("send", [through_client, through_async_client])


@BOTH
def test_a_401_does_not_lead_to_the_cluster_that_the_kubeconfig_names_by_then(cluster, send):
    with Proxy(cluster) as other:
        files = [
            cluster.write_kubeconfig("expired", {"token": "expired"}),
            cluster.write_kubeconfig("switched", {"token": cluster.admin_token}, other.url),
        ]
        with pytest.raises(ApiError) as refusal:
            send(lambda: find_credentials(files.pop(0) if files[1:] else files[0]), "GET", NODES)
        assert (refusal.value.code, other.requests) == (401, [])


@BOTH
def test_it_acts_as_the_user_that_it_is_told_to(cluster, send):
    user = {
        "as": "viewer",
        "as-uid": "7",
        "as-groups": ["a", "b"],
        "as-user-extra": {"example.com/why": ["x", "y"]},
    }
    kubeconfig = cluster.write_kubeconfig("viewer", {"token": cluster.admin_token, **user})
    assert send(partial(find_credentials, kubeconfig), "POST", WHO_AM_I, {})["status"]["userInfo"] == {
        "username": "viewer",
        "uid": "7",
        "groups": ["a", "b", "system:authenticated"],
        "extra": {"example.com/why": ["x", "y"]},
    }


@BOTH
def test_the_proxy_gets_its_password_unescaped(cluster, send, tmp_path):
    password = "p@ss:w/rd%"

    def refuse(proxy):
        with proxy.accept()[0] as connection:
            request = connection.recv(65536)
            connection.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
            return request

    with ThreadPoolExecutor() as threads, socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.settimeout(60)
        config = json.loads(cluster.kubeconfig.read_text())
        url = f"http://me:{quote(password, safe='')}@127.0.0.1:{proxy.getsockname()[1]}"
        config["clusters"][0]["cluster"]["proxy-url"] = url
        (tmp_path / "config").write_text(json.dumps(config))
        request = threads.submit(refuse, proxy)
        with pytest.raises(ClusterError, match="403") as refusal:
            send(partial(find_credentials, tmp_path / "config"), "GET", NODES)

    assert b"Basic " + base64.b64encode(f"me:{password}".encode()) in request.result()
    assert "me:" not in str(refusal.value)


@pytest.mark.parametrize(("typed", "code"), [("1234", 0), ("wrong", 2)])
def test_a_login_plugin_can_prompt_while_the_output_is_piped(cluster, typed, code):
    version = "client.authentication.k8s.io/v1"
    answer = json.dumps({"apiVersion": version, "kind": "x", "status": {"token": cluster.admin_token}})
    script = f"echo 'Your code?' >&2; read code; [ $code = 1234 ] && echo '{answer}'"
    plugin = {"exec": {"apiVersion": version, "command": "sh", "args": ["-c", script]}}
    command = [sys.executable, "-m", "gpurdma", "prune", "--namespace=default"]
    command += [f"--kubeconfig={cluster.write_kubeconfig('prompting', plugin)}"]
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{typed}\n".encode())

    done = subprocess.run(command, stdin=terminal, stderr=terminal, stdout=subprocess.PIPE, timeout=120)

    shown = os.read(keyboard, 65536).decode()
    os.close(keyboard)
    os.close(terminal)
    assert done.returncode == code
    assert "Your code?" in shown.splitlines()
    assert "NoneType" not in shown
