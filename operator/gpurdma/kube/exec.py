"""Runs a command in a pod's container, through the `kubernetes` package's WebSocket client."""

import json
import queue
import re
import ssl
import tempfile
import threading
from http import HTTPStatus
from pathlib import Path

from kubernetes.client import ApiClient, Configuration, CoreV1Api
from kubernetes.stream import stream
from kubernetes.stream.ws_client import ERROR_CHANNEL, STDOUT_CHANNEL

from gpurdma.kube.connection import refusal
from gpurdma.kube.credentials import Credentials
from gpurdma.model.text import clipped

_TIMEOUT = 30
_NO_PROGRAM = re.compile(
    r"executable file .*not found|no such file or directory|exit code:? 127", re.IGNORECASE
)
"""Runtimes say it in words alone."""


class ExecError(Exception):
    """The command did not run to its end. The message is a clause, for a person."""

    def __init__(self, message: str, *, no_program: bool = False) -> None:
        super().__init__(clipped(" ".join(message.split()), 300))
        self.no_program = no_program


def run_in_container(
    credentials: Credentials, namespace: str, pod: str, container: str, command: list[str]
) -> str:
    """Runs the command and gives its standard output. Raises ExecError."""
    if credentials.impersonation:
        # The package sends no header but the token, which would bring back the rights that the kubeconfig gave up.
        raise ExecError("exec cannot be made as the user that the kubeconfig impersonates")
    outcome: queue.SimpleQueue[str | ExecError] = queue.SimpleQueue()

    def work(configuration: Configuration) -> None:
        try:
            outcome.put(_run(configuration, namespace, pod, container, command))
        except Exception as error:  # The package passes on whatever its WebSocket library raises.
            outcome.put(_explained(error))

    with tempfile.TemporaryDirectory() as scratch:
        # The package puts no limit on the handshake, so the wait is here.
        threading.Thread(target=work, args=[_configuration(credentials, Path(scratch))], daemon=True).start()
        try:
            result = outcome.get(timeout=_TIMEOUT)
        except queue.Empty:
            result = ExecError(f"exec did not answer within {_TIMEOUT} seconds")
    if isinstance(result, ExecError):
        raise result
    return result


def _configuration(credentials: Credentials, scratch: Path) -> Configuration:
    configuration = Configuration(host=credentials.server.rstrip("/"))
    configuration.verify_ssl = credentials.tls.verify_mode != ssl.CERT_NONE
    configuration.tls_server_name = credentials.server_name
    # Left to itself the WebSocket library reads HTTPS_PROXY and NO_PROXY, by other rules than our requests. It takes
    # our word only if we name both a proxy and its exceptions, so either is filled with one that has no effect.
    configuration.proxy = credentials.proxy or credentials.server
    configuration.no_proxy = "no-host.invalid" if credentials.proxy else "*"
    configuration.proxy_headers = {name.lower(): value for name, value in credentials.proxy_headers.items()}
    if authorization := credentials.authorization():
        configuration.api_key["BearerToken"] = authorization
    for setting, content in credentials.tls_files.items():
        (scratch / setting).write_bytes(content)
        setattr(configuration, setting, str(scratch / setting))
    return configuration


def _run(configuration: Configuration, namespace: str, pod: str, container: str, command: list[str]) -> str:
    session = stream(
        CoreV1Api(ApiClient(configuration)).connect_get_namespaced_pod_exec,
        pod,
        namespace,
        container=container,
        command=command,
        stdout=True,
        stderr=False,
        binary=True,
        _preload_content=False,
    )
    try:
        session.run_forever(timeout=_TIMEOUT)
        output = session.read_channel(STDOUT_CHANNEL)
        status = json.loads(session.read_channel(ERROR_CHANNEL) or "{}")
    finally:
        session.close()
    if status.get("status") != "Success":
        message = status.get("message", "the connection ended early")
        raise ExecError(f"exec failed: {message}", no_program=bool(_NO_PROGRAM.search(message)))
    return str(output, errors="replace")


def _explained(error: Exception) -> ExecError:
    """Words what the package or its WebSocket library has raised."""
    if isinstance(error, ExecError):
        return error
    cause = error.__context__ or error
    code = getattr(cause, "status_code", None)
    if not code:
        return ExecError(f"exec failed: {cause}")
    answer = str(refusal(code, "", {}, getattr(cause, "resp_body", None) or b""))
    if code == HTTPStatus.FORBIDDEN and 'resource "pods/exec"' in answer:
        return ExecError("you may not exec in this pod (get and create on pods/exec)")
    return ExecError(f"exec was refused: {answer}")
