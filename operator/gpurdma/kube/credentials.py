"""Where the API server is and who we are to it, looked up in kubectl's order. There is no default address."""

import base64
import logging
import os
import ssl
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes, urlsplit

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class ClusterError(Exception):
    """The cluster cannot be used. The message is one line, for a person."""


@dataclass(frozen=True)
class Credentials:
    """The address of an API server, and all that a request to it must carry."""

    server: str
    tls: ssl.SSLContext
    header: str | None = field(default=None, repr=False)
    token_file: Path | None = None
    server_name: str | None = None
    proxy: str | None = None
    """Without its password, which error messages would quote."""
    proxy_headers: dict[str, str] = field(default_factory=dict, repr=False)
    impersonation: tuple[tuple[str, str], ...] = ()
    namespace: str = "default"
    tls_files: dict[str, bytes] = field(default_factory=dict, repr=False)
    """What `tls` was made from, under the `kubernetes` package's names, as its exec takes only files."""

    def headers(self) -> list[tuple[str, str]]:
        headers = list(self.impersonation)
        if authorization := self.authorization():
            headers.append(("Authorization", authorization))
        return headers

    def authorization(self) -> str | None:
        """Gives the header's value. The kubelet replaces a pod's token, so its file is read each time."""
        if self.token_file is None:
            return self.header
        try:
            return f"Bearer {self.token_file.read_text().strip()}"
        except OSError as error:
            raise ClusterError(f"cannot read the token {self.token_file}: {error.strerror}") from error


def find_credentials(kubeconfig: Path | None = None, context: str | None = None) -> Credentials:
    """Takes the credentials from a kubeconfig, or else from the pod's service account. Raises ClusterError."""
    if files := _kubeconfig_files(kubeconfig):
        return from_kubeconfig(files, context)
    if context:
        raise ClusterError(f"there is no kubeconfig to hold the context {context}")
    if host := os.environ.get("KUBERNETES_SERVICE_HOST"):
        return from_pod(host, os.environ.get("KUBERNETES_SERVICE_PORT", "443"), SERVICE_ACCOUNT)
    raise ClusterError("no cluster is configured: pass --kubeconfig or set KUBECONFIG")


def _kubeconfig_files(given: Path | None) -> list[Path]:
    listed = os.environ.get("KUBECONFIG", "").split(os.pathsep)
    named = [given] if given else [Path(name) for name in listed if name]
    try:
        files = [file.expanduser() for file in named or [Path("~/.kube/config")]]
        found = [file for file in files if file.exists()]
    except (OSError, RuntimeError) as error:
        # A pod's user may have no home, or one that it cannot enter.
        if named:
            raise ClusterError(f"cannot read the kubeconfig: {error}") from error
        return []
    if named and not found:
        raise ClusterError(f"the kubeconfig {os.pathsep.join(map(str, named))} does not exist")
    return found


def from_pod(host: str, port: str, account: Path) -> Credentials:
    try:
        tls = _verifying(str(account / "ca.crt"))
    except OSError as error:
        raise ClusterError(f"no kubeconfig, and no service account is mounted at {account}") from error
    address = f"[{host}]" if ":" in host else host
    namespace = account / "namespace"
    return Credentials(
        f"https://{address}:{port}",
        tls,
        token_file=account / "token",
        namespace=namespace.read_text().strip() if namespace.exists() else "default",
        tls_files={"ssl_ca_cert": (account / "ca.crt").read_bytes()},
    )


def from_kubeconfig(files: list[Path], context: str | None) -> Credentials:
    # Imported here: they cost 20 MB, and an agent in a pod never needs them.
    import tempfile

    from kubernetes.client import Configuration
    from kubernetes.config import load_kube_config

    where = os.pathsep.join(map(str, files))
    loaded = Configuration()
    loaded.host = ""
    loaded.proxy = None
    try:
        documents = {file: document for file in files if (document := _read(file))}
        chosen = _choose_context(list(documents.values()), context, where)
        user = _entry(documents, "user", _entry(documents, "context", chosen).get("user"))
        impersonation = tuple(_impersonation(user))
        # The loader lets a login plugin prompt if sys.stdout is a terminal. The prompt goes to sys.stderr.
        prompting = redirect_stdout(sys.stderr if "exec" in user else sys.stdout)
        # It writes inline keys to files. They last only until OpenSSL has read them.
        with tempfile.TemporaryDirectory() as scratch, _logged_errors() as complaints, prompting:
            paths = os.pathsep.join(map(str, documents))
            load_kube_config(paths, chosen, loaded, temp_file_path=scratch)  # type: ignore[no-untyped-call]
            tls = _tls(loaded)
            named = {
                setting: getattr(loaded, setting) for setting in ("ssl_ca_cert", "cert_file", "key_file")
            }
            tls_files = {setting: Path(file).read_bytes() for setting, file in named.items() if file}
    except ClusterError:
        raise
    except Exception as error:  # The loader checks little, so a wrong file can raise anything.
        raise ClusterError(f"cannot use the kubeconfig {where}: {_one_line(error)}") from error
    if complaints:
        # On a terminal the plugin has spoken for itself, and the loader has nothing to add.
        cause = "" if sys.stderr.isatty() and "NoneType" in complaints[0] else f": {_one_line(complaints[0])}"
        raise ClusterError(f"the credential plugin of context {chosen} failed{cause}")
    if not loaded.host:
        raise ClusterError(f"the context {chosen} in {where} names no server")
    server = loaded.host if "://" in loaded.host else f"https://{loaded.host}"
    header = loaded.api_key.get("BearerToken")
    proxy, login = _split_login(loaded.proxy or _proxy_from_environment(server))
    return Credentials(
        server,
        tls,
        header=header and header.strip(),
        server_name=loaded.tls_server_name,
        proxy=proxy,
        proxy_headers=login,
        impersonation=impersonation,
        namespace=str(_entry(documents, "context", chosen).get("namespace") or "default"),
        tls_files=tls_files,
    )


def _entry(documents: dict[Path, dict[str, Any]], kind: str, name: str | None) -> dict[str, Any]:
    """Finds a context or a user in the first file that has it."""
    entries = (entry for document in documents.values() for entry in document.get(f"{kind}s") or [])
    return next((entry.get(kind) or {} for entry in entries if entry["name"] == name), {})


def _impersonation(user: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields the headers for `as`. The loader ignores it, which would leave us rights that the kubeconfig gave up."""
    for key, header in (("as", "Impersonate-User"), ("as-uid", "Impersonate-Uid")):
        if user.get(key):
            yield header, str(user[key])
    for group in user.get("as-groups") or []:
        yield "Impersonate-Group", str(group)
    for key, values in (user.get("as-user-extra") or {}).items():
        yield from ((f"Impersonate-Extra-{quote(key, safe='')}", str(value)) for value in values)


def _split_login(proxy: str | None) -> tuple[str | None, dict[str, str]]:
    """Splits a proxy's URL into one without the login, and the header that carries that."""
    scheme, _, rest = (proxy or "").partition("://")
    account, _, address = rest.rpartition("@")
    if not account:
        return proxy, {}
    user, _, password = account.partition(":")
    secret = base64.b64encode(unquote_to_bytes(f"{user}:{password}")).decode()
    return f"{scheme}://{address}", {"Proxy-Authorization": f"Basic {secret}"}


def _proxy_from_environment(server: str) -> str | None:
    """Finds the proxy as kubectl does: HTTPS_PROXY, but not for loopback or for what is in NO_PROXY."""
    from requests.utils import get_environ_proxies

    address = urlsplit(server)
    if address.hostname in ("localhost", "::1") or (address.hostname or "").startswith("127."):
        return None
    proxy: str | None = get_environ_proxies(server).get(address.scheme)
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"


def _read(file: Path) -> dict[str, Any] | None:
    import yaml

    try:
        document = yaml.safe_load(file.read_bytes())
    except yaml.YAMLError as error:
        # The parser's own message quotes the line, which may hold a key.
        raise ClusterError(f"the kubeconfig {file} is not valid YAML") from error
    if document is not None and not isinstance(document, dict):
        raise ClusterError(f"{file} is not a kubeconfig")
    return document


def _choose_context(documents: list[dict[str, Any]], asked: str | None, where: str) -> str:
    """Takes the first file's current context, as kubectl does. The loader would take the last's: another cluster."""
    name = asked or next((each["current-context"] for each in documents if each.get("current-context")), None)
    if not name:
        raise ClusterError(f"the kubeconfig {where} has no current context: pass --context")
    if not any(entry["name"] == name for each in documents for entry in each.get("contexts") or []):
        raise ClusterError(f"the kubeconfig {where} has no context {name}")
    return str(name)


@contextmanager
def _logged_errors() -> Iterator[list[str]]:
    """Collects the root logger's errors. The loader only logs a plugin's failure, and goes on without credentials."""
    messages: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            messages.append(record.getMessage())
        return record.levelno < logging.ERROR

    logging.root.addFilter(keep)
    try:
        yield messages
    finally:
        logging.root.removeFilter(keep)


def _verifying(authority: str | None) -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=authority)
    # Python 3.13 demands extensions that the authorities of older clusters lack, and kubectl does not.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return tls


def _tls(loaded: Any) -> ssl.SSLContext:
    tls = _verifying(loaded.ssl_ca_cert)
    if not loaded.verify_ssl:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    if loaded.cert_file:
        tls.load_cert_chain(loaded.cert_file, loaded.key_file)
    return tls


def _one_line(problem: object) -> str:
    return " ".join(str(problem).split())
