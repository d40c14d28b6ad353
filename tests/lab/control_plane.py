"""A real etcd, API server, scheduler and controller manager, on free ports and without root."""

import base64
import contextlib
import http.client
import json
import os
import secrets
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from tests.lab.api import CHECKS, NODES, REPORTS, Api, ApiError
from tests.lab.certificates import Authority
from tests.lab.processes import Process, free_port
from tests.lab.tools import KUBERNETES_VERSION, ROOT, package, tool
from tests.lab.waiting import wait_for

# Without kubelets the first marks every Node unreachable. The second patches every Node, spoiling counts.
WITHOUT_KUBELETS = "*,-node-lifecycle-controller,-ttl-controller"
NOT_READY = "node.kubernetes.io/not-ready"


class ControlPlane:
    """With a kubelet, pass `controllers="*"`. With `controllers=""` neither they nor the scheduler run."""

    def __init__(
        self,
        directory: Path,
        address: str = "127.0.0.1",
        *,
        controllers: str = WITHOUT_KUBELETS,
        api_flags: Sequence[str] = (),
        etcd: str = "etcd",
        version: str = KUBERNETES_VERSION,
        gates: Sequence[str] = (),
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory, self.address, self.port = directory.resolve(), address, free_port(address)
        self.url = f"https://{address}:{self.port}"
        self.authority = Authority(self.directory)
        self.admin_token = secrets.token_hex(16)
        self.kubeconfig = self.write_kubeconfig("admin", {"token": self.admin_token})
        self.api = Api(address, self.port, self.authority.certificate, self.admin_token)
        self.request = self.api.request
        self.processes: dict[str, Process] = {}
        self._controllers, self._api_flags, self._etcd_program = controllers, api_flags, etcd
        self._version, self._gates = version, [f"--feature-gates={gate}=true" for gate in gates]
        self._etcd = f"http://127.0.0.1:{free_port()}"

    def __enter__(self) -> Self:
        try:
            self._start_etcd()
            self.start_api_server()
            if self._controllers:
                self._start_controllers()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for process in reversed(self.processes.values()):
            process.kill()

    @property
    def env(self) -> dict[str, str]:
        """Points kubectl, helm and gpurdma at this cluster, and away from the developer's own files."""
        homes = ("KUBECACHEDIR", "HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME")
        return {"KUBECONFIG": str(self.kubeconfig)} | {home: str(self.directory / "cache") for home in homes}

    def kubectl(self, *arguments: object, input: str | None = None, check: bool = True) -> str:
        """Standard output. A failure raises with the error's text; without `check` that text is returned."""
        return self._run("kubectl", arguments, input, check)

    def helm(self, *arguments: object, program: str = "helm", check: bool = True) -> str:
        return self._run(program, arguments, None, check)

    def apply(self, *objects: Mapping[str, Any]) -> None:
        self.kubectl("apply", "-f-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))

    def get(self, path: str) -> Any:
        """The object, or None if there is none."""
        try:
            return self.request("GET", path)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def install_crd(self) -> None:
        self.kubectl("apply", "--server-side", "-f", ROOT / "crds")
        self.await_served(REPORTS)
        self.await_served(CHECKS)

    def await_served(self, path: str, token: str = "") -> None:
        """For a new CRD or new rights. `kubectl wait` fails on a CRD that has no conditions yet."""
        wait_for(lambda: self._answers(path, token), f"{path} to be served")

    def add_node(
        self,
        name: str,
        labels: Mapping[str, str] | None = None,
        taints: Sequence[Mapping[str, str]] = (),
        boot_id: str = "",
    ) -> Any:
        """A Node without a kubelet, on which the scheduler places pods."""
        room = {"cpu": "64", "memory": "512Gi", "pods": "110"}
        own_labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", **(labels or {})}
        status = {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": {"bootID": boot_id},
        }
        node = {
            "metadata": {"name": name, "labels": own_labels},
            "spec": {"taints": taints},
            "status": status,
        }
        created = self.request("POST", NODES, node)
        # Admission adds this taint, and nothing here would lift it.
        wanted = [taint for taint in created["spec"].get("taints", []) if taint["key"] != NOT_READY]
        return self.request("PATCH", f"{NODES}/{name}", {"spec": {"taints": wanted}})

    def service_account(self, namespace: str, name: str) -> None:
        try:
            self.request(
                "POST", f"/api/v1/namespaces/{namespace}/serviceaccounts", {"metadata": {"name": name}}
            )
        except ApiError as error:
            if error.status != 409:
                raise

    def token(self, namespace: str, account: str, pod: str = "") -> str:
        """A service account's token. Bound to a pod, it also names that pod's node."""
        spec: dict[str, Any] = {"expirationSeconds": 24 * 3600}
        if pod:
            spec["boundObjectRef"] = {"apiVersion": "v1", "kind": "Pod", "name": pod}
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return str(self.request("POST", path, {"spec": spec})["status"]["token"])

    def kubeconfig_for(self, namespace: str, account: str, pod: str = "") -> Path:
        user = {"token": self.token(namespace, account, pod)}
        return self.write_kubeconfig(f"{namespace}-{account}-{pod}", user, namespace=namespace)

    def kubelet_kubeconfig(self, node: str) -> Path:
        """A node's own identity. Its kubelet should trust `authority.certificate` for clients."""
        certificate, key = self.authority.issue(f"node-{node}", f"/O=system:nodes/CN=system:node:{node}")
        user = {"client-certificate-data": _encoded(certificate), "client-key-data": _encoded(key)}
        return self.write_kubeconfig(f"node-{node}", user)

    def write_kubeconfig(
        self, name: str, user: Mapping[str, Any], url: str = "", namespace: str = ""
    ) -> Path:
        cluster = {
            "server": url or self.url,
            "certificate-authority-data": _encoded(self.authority.certificate),
        }
        context = {"cluster": "lab", "user": name} | ({"namespace": namespace} if namespace else {})
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": "lab", "context": context}],
        }
        path = self.directory / f"{name}.kubeconfig"
        path.touch(0o600)
        path.write_text(json.dumps(config))
        return path

    def compact(self, revision: int) -> None:
        """Returns once etcd has dropped the history before it."""
        with contextlib.closing(http.client.HTTPConnection(self._etcd.removeprefix("http://"))) as etcd:
            etcd.request("POST", "/v3/kv/compaction", json.dumps({"revision": revision, "physical": True}))
            if (response := etcd.getresponse()).status != 200:
                raise RuntimeError(f"etcd did not compact: {response.read().decode()}")

    def back_up(self) -> None:
        etcd = self.processes[self._etcd_program]
        etcd.signal(signal.SIGSTOP)
        shutil.copytree(self.directory / "etcd", self.directory / "backup")
        etcd.signal(signal.SIGCONT)

    def restore(self) -> None:
        """Go back to the backup. Resource versions fall, as they do unless an administrator bumps them."""
        self.stop_api_server()
        self.processes[self._etcd_program].kill()
        shutil.rmtree(self.directory / "etcd")
        (self.directory / "backup").rename(self.directory / "etcd")
        self._start_etcd()
        self.start_api_server()

    def stop_api_server(self) -> None:
        self.processes["kube-apiserver"].kill()

    def start_api_server(self) -> None:
        if not (tokens := self.directory / "tokens.csv").exists():
            tokens.touch(0o600)
            tokens.write_text(f"{self.admin_token},admin,admin,system:masters\n")
            self.authority.issue("api", "/O=system:masters/CN=api", (self.address, "127.0.0.1", "10.96.0.1"))
        certificate, key = self.directory / "api.crt", self.directory / "api.key"
        server = self._start(
            "kube-apiserver",
            f"--etcd-servers={self._etcd}",
            f"--bind-address={self.address}",
            f"--advertise-address={self.address}",
            f"--secure-port={self.port}",
            # The Service `kubernetes` cannot point at a loopback address.
            f"--endpoint-reconciler-type={'none' if self.address.startswith('127.') else 'lease'}",
            "--service-cluster-ip-range=10.96.0.0/16",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--client-ca-file={self.authority.certificate}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--allow-privileged",
            "--kubelet-preferred-address-types=InternalIP",
            f"--kubelet-client-certificate={certificate}",
            f"--kubelet-client-key={key}",
            *self._api_flags,
        )

        def ready() -> bool:
            server.require_running()
            return self._answers("/readyz")

        wait_for(ready, "the API server", timeout=180, interval=0.2)

    def _start_etcd(self) -> None:
        self._start(
            self._etcd_program,
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls={self._etcd}",
            f"--advertise-client-urls={self._etcd}",
            f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
            "--unsafe-no-fsync",
            # The scale benchmark can be given a fleet that outgrows the default 2 GiB.
            f"--quota-backend-bytes={8 << 30}",
        )

    def _start_controllers(self) -> None:
        common = (f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0")
        self._start("kube-scheduler", *common)
        self._start(
            "kube-controller-manager",
            *common,
            f"--controllers={self._controllers}",
            f"--root-ca-file={self.authority.certificate}",
            f"--service-account-private-key-file={self.directory / 'api.key'}",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        )
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        wait_for(lambda: self._answers(account), "the controller manager", timeout=180, interval=0.2)

    def _start(self, program: str, *flags: str) -> Process:
        # This etcd starts on arm64 only when told that it may.
        env = {"ETCD_UNSUPPORTED_ARCH": "arm64"} if os.uname().machine == "aarch64" else {}
        if program.startswith("kube-"):
            command = [package(f"kubernetes-server=={self._version}") / "bin" / program, *self._gates]
        else:
            command = [tool(program)]
        self.processes[program] = Process([*command, *flags], self.directory / f"{program}.log", env)
        return self.processes[program]

    def _answers(self, path: str, token: str = "") -> bool:
        try:
            self.request("GET", path, token=token)
        except (ApiError, OSError):
            return False
        return True

    def _run(self, program: str, arguments: Sequence[object], input: str | None, check: bool) -> str:
        command = [str(tool(program)), *map(str, arguments)]
        done = subprocess.run(command, input=input, capture_output=True, text=True, env=os.environ | self.env)
        if done.returncode and check:
            raise RuntimeError(f"{program} {' '.join(command[1:])} failed:\n{done.stderr}")
        return done.stdout + done.stderr if done.returncode else done.stdout


def _encoded(path: Path) -> str:
    return base64.b64encode(path.read_bytes()).decode()
