"""Exec against a WebSocket server on loopback that answers as a kubelet does, and asks for a client's certificate."""

import asyncio
import json
import socket
import ssl

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from gpurdma.kube.credentials import Credentials
from gpurdma.kube.exec import ExecError, run_in_container
from tests.lab.certificates import Authority

SUCCESS = b"\3" + json.dumps({"status": "Success"}).encode()
NO_SHELL = b"\3" + json.dumps({"message": 'exec: "sh": executable file not found in $PATH'}).encode()


@pytest.fixture
def run(tmp_path):
    authority = Authority(tmp_path)
    certificate, key = authority.issue("both", "/CN=both", ("127.0.0.1",))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority.certificate)
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(certificate, key)
    files = {"ssl_ca_cert": authority.certificate, "cert_file": certificate, "key_file": key}

    async def run(frames, proxy):
        async def answer(request):
            assert request.headers["Authorization"] == "Bearer mine"
            assert request.query.getall("command") == ["sh", "a b\n&"]
            stream = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
            await stream.prepare(request)
            for frame in frames:
                await stream.send_bytes(frame)
            await stream.close()
            return stream

        server = RawTestServer(answer)
        await server.start_server(ssl=tls)
        try:
            credentials = Credentials(
                f"https://127.0.0.1:{server.port}",
                ssl.create_default_context(),
                "Bearer mine",
                proxy=proxy,
                tls_files={setting: file.read_bytes() for setting, file in files.items()},
            )
            return await asyncio.to_thread(run_in_container, credentials, "ns", "pod", "c", ["sh", "a b\n&"])
        finally:
            await server.close()

    return lambda *frames, proxy=None: asyncio.run(run(frames, proxy))


def test_the_output_is_joined_before_it_is_decoded(run):
    assert run(b"\1", b"\1a\xc3", b"\1\xa9\0", SUCCESS) == "aé\0"


@pytest.mark.parametrize(
    ("frames", "words", "no_program"),
    [
        ([NO_SHELL], "not found", True),
        ([b"\1half"], "ended early", False),
    ],
    ids=["no shell", "cut short"],
)
def test_a_command_that_does_not_run_to_its_end(run, frames, words, no_program):
    with pytest.raises(ExecError, match=words) as raised:
        run(*frames)
    assert raised.value.no_program == no_program


@pytest.fixture
def dead_proxy():
    """A loopback port that is ours and refuses every connection."""
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{taken.getsockname()[1]}"


def test_it_takes_no_proxy_that_the_other_requests_do_not(run, dead_proxy, monkeypatch):
    monkeypatch.setenv("https_proxy", dead_proxy)
    monkeypatch.setenv("no_proxy", "")
    assert run(b"\1direct", SUCCESS) == "direct"


def test_it_takes_the_proxy_that_the_other_requests_do(run, dead_proxy, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with pytest.raises(ExecError, match="refused"):
        run(SUCCESS, proxy=dead_proxy)
