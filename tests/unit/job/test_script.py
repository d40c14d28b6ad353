"""The script, in this machine's own shells."""

import re
import socket
import subprocess
from pathlib import Path

import pytest

from gpurdma.job import inside
from gpurdma.job.container import Gid
from gpurdma.job.environment import trace

SECRET = "hunter2"
FROM_SECRET = {"valueFrom": {"secretKeyRef": {"name": "keys", "key": "key"}}}


def run(container, env, shell="/bin/sh", root=""):
    environment = trace({"spec": {}}, container, {"nccl": {"NCCL_IB_HCA": "mlx5"}})
    _, option, script, *arguments = inside.command(environment)
    script = re.sub(r"/(sys/class|dev)/infiniband|/proc/net/tcp", lambda path: f"{root}{path[0]}", script)
    # With no PATH, as it may count on no program.
    done = subprocess.run(
        [shell, option, script, *arguments],
        env={"PATH": "/nowhere", **env},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout, inside.read_look(done.stdout, environment)


@pytest.mark.parametrize(
    "container",
    [
        {"env": [{"name": "NCCL_IB_HCA", **FROM_SECRET}]},
        {"envFrom": [{"secretRef": {"name": "keys"}}]},
        {"envFrom": [{"secretRef": {"name": "keys"}, "prefix": "NCCL_"}]},
        {"envFrom": [{"configMapRef": {"name": "nccl"}}, {"secretRef": {"name": "keys"}}]},
        {"envFrom": [{"secretRef": {"name": "keys"}}], "env": [{"name": "NCCL_IB_HCA", "value": "$(KEY)"}]},
        {
            "env": [
                {"name": "A", **FROM_SECRET},
                {"name": "B", "value": "$(A)"},
                {"name": "NCCL_IB_HCA", "value": "=$(B)"},
            ]
        },
    ],
)
def test_what_a_secret_may_have_set_never_leaves_the_container(container):
    printed, look = run(container, dict.fromkeys(["NCCL_IB_HCA", "NCCL_TOKEN", "LD_LIBRARY_PATH"], SECRET))
    assert SECRET not in printed
    assert {name: variable.value for name, variable in look.variables.items()} == {"NCCL_IB_HCA": None}


def test_a_config_map_after_a_secret_tells_the_value_from_outside():
    container = {"envFrom": [{"secretRef": {"name": "keys"}}, {"configMapRef": {"name": "nccl"}}]}
    printed, look = run(container, {"NCCL_IB_HCA": SECRET})
    assert (SECRET in printed, look.variables["NCCL_IB_HCA"].value) == (False, "mlx5")


@pytest.mark.parametrize(("volume", "read"), [("secret", False), ("projected", False), ("configMap", True)])
def test_nccl_conf_is_not_read_from_a_secret(volume, read):
    container = {"volumeMounts": [{"name": "conf", "mountPath": "/etc/nccl.conf"}]}
    environment = trace({"spec": {"volumes": [{"name": "conf", volume: {}}]}}, container, {})
    assert ("/etc/nccl.conf" in inside.command(environment)) == read


def test_nccl_conf_gives_the_libraries_variables_alone(tmp_path, monkeypatch):
    (tmp_path / "conf").write_text(f"# NCCL_NET=Socket\nTOKEN={SECRET}\n\n*={SECRET}\nNCCL_IB_HCA==mlx5_0")
    monkeypatch.setattr(inside, "NCCL_CONF", str(tmp_path / "conf"))
    printed, look = run({}, {})
    assert SECRET not in printed
    assert {name: variable.value for name, variable in look.variables.items()} == {"NCCL_IB_HCA": "=mlx5_0"}


@pytest.mark.parametrize("shell", ["/bin/sh", "/bin/bash"])
def test_a_value_stays_text_and_libraries_are_found_on_their_path(tmp_path, shell):
    value = "a  b\nlibibverbs $(exit 1) `x` \"'\\0 * %s"
    (tmp_path / "my libs/libibverbs").mkdir(parents=True)
    (tmp_path / "my libs/libibverbs/libnew_re-rdmav99.so").touch()
    _, look = run({}, {"NCCL_NET": value, "LD_LIBRARY_PATH": f"/nowhere:{tmp_path}/my libs"}, shell)
    assert look.variables["NCCL_NET"].value == value
    assert "new_re" in look.inside.providers
    assert look.inside.memlock is not None


@pytest.mark.parametrize("shell", ["/bin/sh", "/bin/bash"])
def test_only_the_gids_of_its_own_network_count(tmp_path, shell):
    """The device is made up. The interfaces and addresses are this machine's, which has lo and 127.0.0.1."""
    mapped = "0000:0000:0000:0000:0000:ffff"
    table = {
        0: ("0000:" * 7 + "0000", None),
        2: (f"{mapped}:7f00:0001", "lo"),
        3: (f"{mapped}:c633:6407", "lo"),
    }
    table[10] = (f"{mapped}:7f00:0001", "elsewhere0")
    port = "sys/class/infiniband/mlx5_0/ports/1"
    files = {"sys/class/infiniband_verbs/uverbs0/ibdev": "mlx5_0", f"{port}/link_layer": "Ethernet"}
    for index, (gid, interface) in table.items():
        files[f"{port}/gids/{index}"] = gid
        if interface:
            files[f"{port}/gid_attrs/ndevs/{index}"] = interface
            files[f"{port}/gid_attrs/types/{index}"] = "RoCE v2"
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{text}\n")
    (tmp_path / "dev/infiniband").mkdir(parents=True)
    (tmp_path / "dev/infiniband/uverbs0").symlink_to("/dev/null")
    [device] = run({}, {}, shell, root=tmp_path)[1].inside.devices
    assert device.gids == (Gid(2, f"{mapped}:7f00:0001", "RoCE v2"),)


@pytest.mark.parametrize("shell", ["/bin/sh", "/bin/bash"])
def test_the_far_ends_of_connections_are_read_as_the_kernel_writes_them(tmp_path, shell):
    """The connections are real, and only their rows are kept, as this machine may have many others."""
    with (
        socket.create_server(("127.1.2.3", 0)) as first,
        socket.create_server(("127.4.5.6", 0)) as second,
        socket.create_server(("127.7.8.9", 0)) as unused,
        socket.create_connection(first.getsockname()),
        socket.create_connection((f"::ffff:{second.getsockname()[0]}", second.getsockname()[1])),
    ):
        ports = [f":{server.getsockname()[1]:04X} " for server in (first, second, unused)]
        (tmp_path / "proc/net").mkdir(parents=True)
        for table in ("proc/net/tcp", "proc/net/tcp6"):
            rows = Path("/", table).read_text().splitlines(keepends=True)
            (tmp_path / table).write_text("".join(row for row in rows if any(port in row for port in ports)))
    assert run({}, {}, shell, root=tmp_path)[1].inside.connected_to == {"127.0.0.1", "127.1.2.3", "127.4.5.6"}
