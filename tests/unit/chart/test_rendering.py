"""What `helm template` makes of the values."""

import re
import subprocess

import pytest
import yaml

from gpurdma import __version__
from gpurdma.diagnosis.findings.catalog import RULES
from gpurdma.model.allocations import POD_RESOURCES_PATH
from gpurdma.model.expectations import KEYS, Expect, parse_expect
from scripts.generate_chart import generated_files
from tests.lab.chart import BEFORE_0_2_0, CHART, RELEASED
from tests.lab.rendering import helm_template, render
from tests.lab.tools import ROOT, tool

pytestmark = pytest.mark.downloads


def agent_pod(agent, *flags):
    return render({"agent": agent}, *flags)["DaemonSet", "gpurdma-agent"]["spec"]["template"]


def environment(pod):
    return {one["name"]: one["value"] for one in pod["spec"]["containers"][0]["env"] if "value" in one}


def host_paths(pod):
    return [volume["hostPath"]["path"] for volume in pod["spec"]["volumes"] if "hostPath" in volume]


@pytest.mark.parametrize("path", generated_files(), ids=lambda path: path.name)
def test_generated_files_are_current(path):
    assert path.read_text() == generated_files()[path], "run make generate"


def test_the_chart_installs_the_crd_of_the_models():
    installed = render({})["CustomResourceDefinition", "gpurdmacapabilities.gpurdma.io"]
    del installed["metadata"]["labels"]
    assert installed == yaml.safe_load((ROOT / "crds/gpurdmacapabilities.yaml").read_text())


def test_package_chart_image_and_changelog_have_one_version():
    assert re.search(r"(?m)^## (.*)", (ROOT / "CHANGELOG.md").read_text())[1] == __version__
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__
    assert agent_pod({})["spec"]["containers"][0]["image"] == f"localhost/gpurdma:{__version__}"
    plan = subprocess.run(
        ["make", "-n", "image", "IMAGE=example.com/x"], cwd=ROOT, capture_output=True, text=True
    )
    assert f"push example.com/x:{__version__}\n" in plan.stdout


def test_the_image_has_another_tag_than_any_earlier_chart_pulled():
    """With `IfNotPresent`, a node would keep the old one."""
    for earlier in (RELEASED, BEFORE_0_2_0):
        pod = render({}, chart=earlier)["DaemonSet", "gpurdma-agent"]["spec"]["template"]
        assert pod["spec"]["containers"][0]["image"] != agent_pod({})["spec"]["containers"][0]["image"]


def test_helm_3_and_4_agree_and_lint_it():
    assert render({}, program="helm3") == render({})
    for program in ("helm", "helm3"):
        subprocess.run([tool(program), "lint", "--strict", CHART], check=True, capture_output=True)


NVIDIA = {"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "compute,utility"}


@pytest.mark.parametrize(
    ("access", "expected"),
    [
        ("default", {"env": NVIDIA}),
        ("runtimeClass", {"env": NVIDIA, "class": "nvidia"}),
        ("nri", {"annotations": {"nvidia.cdi.k8s.io/container.agent": "management.nvidia.com/gpu=all"}}),
        ("dra", {"claims": [{"name": "gpus"}]}),
        (
            "gke",
            {"env": {"LD_LIBRARY_PATH": "/usr/local/nvidia/lib64"}, "host": ["/home/kubernetes/bin/nvidia"]},
        ),
    ],
)
def test_each_gpu_access_brings_its_own_pieces_and_takes_no_gpu(access, expected):
    pod = agent_pod({"gpuAccess": access})
    container = pod["spec"]["containers"][0]
    found = {
        "env": environment(pod),
        "class": pod["spec"].get("runtimeClassName"),
        "annotations": pod["metadata"].get("annotations"),
        "claims": container["resources"].get("claims"),
        "host": [path for path in host_paths(pod) if path != POD_RESOURCES_PATH],
    }
    assert {piece: value for piece, value in found.items() if value} == expected
    assert f"--gpu-access={access}" in container["args"]
    assert {*container["resources"]["requests"], *container["resources"]["limits"]} == {"cpu", "memory"}
    assert "ports" not in container
    # The runtime gives such a container all of the host's devices, /dev/kmsg among them, and CAP_SYSLOG to read it.
    assert container["securityContext"] == {"privileged": True, "runAsUser": 0}
    assert pod["spec"].get("hostUsers", True)
    # crun before 1.26 makes the root read-only before CDI's hooks have written their links into it.
    assert not container["securityContext"].get("readOnlyRootFilesystem")


def kubelet_mounts(pod):
    mounts = pod["spec"]["containers"][0]["volumeMounts"]
    return [mount["mountPath"] for mount in mounts if mount["name"] == "pod-resources" and mount["readOnly"]]


def test_by_default_a_gpu_in_use_is_left_alone_and_the_kubelet_is_asked():
    pod = agent_pod({})
    assert "--busy-gpus=never" in pod["spec"]["containers"][0]["args"]
    # The folder and not the socket, which a kubelet that restarts makes anew. It need not exist.
    folder = {"path": POD_RESOURCES_PATH, "type": "DirectoryOrCreate"}
    assert {"name": "pod-resources", "hostPath": folder} in pod["spec"]["volumes"]
    assert kubelet_mounts(pod) == [POD_RESOURCES_PATH]


def test_on_k0s_the_kubelet_is_found_under_its_own_root():
    assert host_paths(agent_pod({}, "--kube-version=v1.34.1+k0s")) == ["/var/lib/k0s/kubelet/pod-resources"]


def test_a_pool_can_have_its_own_kubelet_folder():
    own = "/data/kubelet/pod-resources"
    pools = [{"name": "own", "nodeLabel": {"key": "own"}, "podResourcesPath": own}]
    objects = render({"agent": {"pools": pools}})
    rest, pool = (objects["DaemonSet", f"gpurdma-agent{name}"]["spec"]["template"] for name in ("", "-own"))
    assert (host_paths(rest), host_paths(pool)) == ([POD_RESOURCES_PATH], [own])
    assert kubelet_mounts(pool) == [POD_RESOURCES_PATH]


@pytest.mark.parametrize(
    ("mounted", "also"),
    [("/host/sys", [f"/host{POD_RESOURCES_PATH}"]), ("/host", []), ("/host/var/", [])],
    ids=["beside the user's mount", "inside it, where no folder can be made", "inside a part"],
)
def test_under_another_root_the_kubelet_is_still_found(mounted, also):
    pod = agent_pod({"root": "/host/", "extraVolumeMounts": [{"name": "host", "mountPath": mounted}]})
    assert f"--pod-resources-path={POD_RESOURCES_PATH}" in pod["spec"]["containers"][0]["args"]
    assert kubelet_mounts(pod) == [POD_RESOURCES_PATH, *also]


@pytest.mark.parametrize(("reused", "expected"), [({}, "when-safe"), ({"valuesVersion": None}, "never")])
def test_when_safe_is_a_choice_but_an_older_charts_default_is_not(reused, expected):
    objects = render({"agent": {"busyGpus": "when-safe"}} | reused)
    pod = objects["DaemonSet", "gpurdma-agent"]["spec"]["template"]
    assert f"--busy-gpus={expected}" in pod["spec"]["containers"][0]["args"]


@pytest.mark.parametrize(
    ("version", "given", "expected"),
    [(None, "10m", "6h"), (2, "10m", "6h"), (2, "20m", "20m"), (3, "10m", "10m")],
)
def test_an_older_charts_hold_for_a_flapping_link_is_not_a_choice_either(version, given, expected):
    objects = render({"agent": {"flapHold": given}, "valuesVersion": version})
    pod = objects["DaemonSet", "gpurdma-agent"]["spec"]["template"]
    assert f"--flap-hold={expected}" in pod["spec"]["containers"][0]["args"]


@pytest.mark.parametrize(
    ("values", "flags", "makes_checks"),
    [
        ({}, ["--link-check-interval=6h"], True),
        # As `helm upgrade --reuse-values` leaves them.
        ({"linkChecks": None, "nodeTaint": None, "nodeCondition": None}, [], True),
        (
            {
                "linkChecks": {"enabled": False},
                "nodeTaint": {"enabled": True, "maxPercent": None, "after": None},
                "nodeCondition": {"enabled": True, "maxPercent": None},
            },
            ["--node-taint", "--node-condition", "--no-link-checks"],
            False,
        ),
        (
            {
                "linkChecks": {"interval": "1h", "trafficClass": 106, "groupBy": "example.com/fabric"},
                "nodeTaint": {"enabled": True, "after": "0s"},
                "nodeCondition": {"enabled": True},
            },
            [
                "--node-taint",
                "--node-taint-max-percent=10",
                "--node-taint-after=0s",
                "--node-condition",
                "--node-condition-max-percent=100",
                "--link-check-interval=1h",
                "--link-check-traffic-class=106",
                "--link-check-group-by=example.com/fabric",
            ],
            True,
        ),
    ],
)
def test_remedies_and_link_checks_reach_the_operator(values, flags, makes_checks):
    objects = render(values)
    given = objects["Deployment", "gpurdma-operator"]["spec"]["template"]["spec"]["containers"][0]["args"]
    assert [flag for flag in given if re.match("--(node-|link-|no-link-)", flag)] == flags
    rules = objects["ClusterRole", "gpurdma-operator"]["rules"]
    verbs = {verb for rule in rules if "gpurdmachecks" in rule["resources"] for verb in rule["verbs"]}
    assert ("create" in verbs, "delete" in verbs) == (makes_checks, True)


def test_a_claim_template_gets_a_new_name_when_its_tolerations_begin_to_be_stored():
    def claim(version):
        pod = agent_pod({"gpuAccess": "dra"}, f"--kube-version={version}")
        return pod["spec"]["resourceClaims"][0]["resourceClaimTemplateName"]

    assert claim("1.34.0-eks-1") == claim("1.35.2") != claim("1.36.0")


@pytest.mark.parametrize(
    ("flag", "access"),
    [
        ("--kube-version=v1.33.5-gke.1080000", "gke"),
        ("--api-versions=nvidia.com/v1/ClusterPolicy", "runtimeClass"),
        ("--kube-version=v1.30.0-eks-1234", "default"),
    ],
)
def test_offline_the_choice_follows_what_helm_is_told(flag, access):
    assert f"--gpu-access={access}" in agent_pod({}, flag)["spec"]["containers"][0]["args"]


def test_the_hosts_rocm_is_mounted_and_extra_env_replaces_by_name():
    pod = agent_pod(
        {"rocmPath": "/opt/rocm-6.4", "extraEnv": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]}
    )
    assert {"name": "rocm", "hostPath": {"path": "/opt/rocm-6.4"}} in pod["spec"]["volumes"]
    assert environment(pod) == NVIDIA | {"NVIDIA_VISIBLE_DEVICES": "void", "LD_LIBRARY_PATH": "/opt/rocm/lib"}
    assert len(pod["spec"]["containers"][0]["env"]) == 4


def health_flags(agent):
    flags = agent_pod(agent)["spec"]["containers"][0]["args"]
    return [flag for flag in flags if flag.startswith(("--expect", "--ignore-finding", "--no-"))]


def test_health_settings_reach_the_agent_only_when_set():
    assert health_flags({}) == health_flags({"expect": None, "bandwidth": None, "users": None}) == []
    assert health_flags({"users": False}) == ["--no-users"]
    expect = {
        "path": "dmabuf",
        "gpus": 8,
        "railsPerGpu": 1,
        "gbps": 1_000_000,
        "bandwidthGbps": 92.5,
        "distance": "PXB",
    }
    assert list(expect) == KEYS
    ignored = ["AcsRedirect", "RailPortDown"]
    first, *rest = health_flags({"expect": expect, "ignoreFindings": ignored, "bandwidth": False})
    assert parse_expect(first.removeprefix("--expect=")) == Expect.model_validate(expect)
    assert rest == ["--ignore-finding=AcsRedirect", "--ignore-finding=RailPortDown", "--no-bandwidth"]


def test_no_cpu_limit_throttles_the_timing_of_rails():
    assert "cpu" not in agent_pod({})["spec"]["containers"][0]["resources"]["limits"]


@pytest.mark.parametrize("program", ["helm3", "helm"])
@pytest.mark.parametrize(
    ("agent", "named"),
    [
        ({"expect": {"gpu": 8}}, ["'gpu'", *KEYS]),
        ({"expect": {"gpus": 0}}, ["/agent/expect/gpus", "want 1"]),
        ({"expect": {"gpus": 7.5}}, ["/agent/expect/gpus", "want integer"]),
        ({"expect": {"gbps": "400G"}}, ["/agent/expect/gbps", "want number"]),
        ({"expect": {"distance": "pix"}}, ["/agent/expect/distance", "PIX", "SYS"]),
        ({"ignoreFindings": ["AcsRedirects"]}, ["/agent/ignoreFindings/0", *(rule.code for rule in RULES)]),
    ],
)
def test_a_wrong_expectation_or_code_is_refused_with_the_valid_ones(agent, named, program):
    done = helm_template({"agent": agent}, program=program)
    assert done.returncode != 0
    assert [word for word in named if word not in done.stderr] == []


@pytest.mark.parametrize("program", ["helm3", "helm"])
def test_the_values_of_the_first_release_still_render(program):
    def released(name):
        values = yaml.safe_load((ROOT / f"tests/data/chart-0.1.0/{name}.yaml").read_text())
        return render(values, program=program)

    gpu_nodes = yaml.safe_load((CHART / "values.yaml").read_text())["agent"]["gpuNodes"]
    its_own = {"busyGpus": "when-safe", "flapHold": "10m", "gpuNodes": gpu_nodes[:-1]}
    assert released("defaults") == render({"agent": its_own}, program=program)
    pod = released("filled")["DaemonSet", "gpurdma-agent"]["spec"]["template"]["spec"]
    assert (pod["runtimeClassName"], pod["priorityClassName"]) == ("nvidia-cdi", "system-node-critical")
    assert {"--nic=^mlx5_8", "--accept-registration", "--boot-wait=0s"} <= {*pod["containers"][0]["args"]}


def test_the_usual_knobs_reach_every_pod():
    knobs = {"priorityClassName": "high", "tolerations": [], "nodeSelector": {"pool": "a"}}
    values = {
        "image": {"repository": "example.com/gpurdma", "tag": "1", "digest": f"sha256:{'0' * 64}"},
        "imagePullSecrets": [{"name": "pull"}],
        "commonLabels": {"team": "hpc", "app.kubernetes.io/name": "must-not-break-selectors"},
        "startupTaint": {"key": "example.com/starting"},
        "prune": {"hook": "always"},
        "agent": knobs,
        "operator": knobs,
    }
    objects = render(values)
    assert {one["metadata"]["labels"]["team"] for one in objects.values()} == {"hpc"}
    pods = [
        one["spec"]["template"]
        for (kind, _), one in objects.items()
        if kind in ("DaemonSet", "Deployment", "Job")
    ]
    assert len(pods) == 3
    for pod in pods:
        assert (
            pod["metadata"]["labels"].items() >= {"team": "hpc", "app.kubernetes.io/name": "gpurdma"}.items()
        )
        assert pod["spec"]["containers"][0]["image"] == f"example.com/gpurdma:1@sha256:{'0' * 64}"
        assert pod["spec"]["imagePullSecrets"] == [{"name": "pull"}]
        assert pod["spec"]["priorityClassName"] == "high"
        assert pod["spec"]["nodeSelector"] == {"kubernetes.io/os": "linux", "pool": "a"}
        assert pod["spec"]["tolerations"] == [
            {"key": "example.com/starting", "operator": "Exists"},
            {"key": "gpurdma.io/unhealthy", "operator": "Exists", "effect": "NoSchedule"},
        ]


def test_only_the_uninstall_has_a_hook_and_kubectl_is_not_handed_it():
    def hooks(values):
        return {one["metadata"].get("annotations", {}).get("helm.sh/hook") for one in render(values).values()}

    assert hooks({}) == {None}
    assert hooks({"prune": {"hook": "always"}}) == {None, "post-delete"}


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"agnet": {}}, "agnet"),
        ({"agent": {"gpuAcess": "nri"}}, "gpuAcess"),
        ({"agent": {"gpuAccess": "cdi"}}, "gpuAccess"),
        ({"agent": {"lookInterval": "30 seconds"}}, "lookInterval"),
        ({"agent": {"lookInterval": "0s"}}, "lookInterval"),
        ({"agent": {"timeout": None}}, "timeout"),
        ({"agent": {"podResourcesPath": "var/lib/kubelet"}}, "podResourcesPath"),
        ({"agent": {"podResourcesPath": "/run/kubelet.sock"}}, "agent.podResourcesPath must be the folder"),
        ({"agent": {"resources": {"limits": {"nvidia.com/gpu": 1}}}}, "nvidia.com/gpu"),
        ({"agent": {"tolerations": [{"operator": "exists"}]}}, "tolerations"),
        ({"agent": {"maxUnavailable": 0}}, "maxUnavailable"),
        ({"agent": {"retryMin": "6m"}}, "agent.retryMax (5m) must not be less"),
        ({"staleAfter": "29m59s"}, "at least three times agent.heartbeatInterval"),
        ({"startupTaint": {"key": "a' || true"}}, "startupTaint"),
        ({"startupTaint": {"key": "gpurdma.io/unhealthy"}}, "startupTaint.key"),
        ({"nodeTaint": {"maxPercent": 0}}, "maxPercent"),
        ({"nodeTaint": {"after": "two minutes"}}, "after"),
        ({"nodeCondition": {"maxPercent": 101}}, "maxPercent"),
        ({"linkChecks": {"interval": "0s"}}, "interval"),
        ({"linkChecks": {"trafficClass": 256}}, "trafficClass"),
        ({"linkChecks": {"groupBy": "a b"}}, "groupBy"),
        ({"metrics": {"port": 80}}, "port"),
        ({"image": {"tag": 1.10}}, "tag"),
    ],
)
def test_wrong_values_are_refused_by_name(values, named):
    done = helm_template(values)
    assert done.returncode != 0
    assert named in done.stderr
