import json
import os

import pytest

from gpurdma.kube.credentials import ClusterError, find_credentials


@pytest.fixture(autouse=True)
def _no_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in list(os.environ):
        if name.startswith("KUBE") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


def kubeconfig(path, name="a", user=None, cluster=None):
    config = {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": cluster or {"server": f"https://{name}.invalid"}}],
        "users": [{"name": name, "user": user or {"token": f"token-{name}"}}],
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(config))
    return path


def plugin(script):
    return {
        "exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]}
    }


def test_with_nothing_configured_there_is_no_default_address():
    with pytest.raises(ClusterError, match=r"^no cluster is configured"):
        find_credentials()


def test_a_named_kubeconfig_that_is_missing_does_not_fall_back_to_another_cluster(tmp_path, monkeypatch):
    kubeconfig(tmp_path / ".kube/config")
    assert find_credentials().server == "https://a.invalid"
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "typo"))
    with pytest.raises(ClusterError, match="typo does not exist"):
        find_credentials()


def test_of_several_files_the_first_chooses_the_context_as_for_kubectl(tmp_path, monkeypatch):
    (tmp_path / "empty").touch()
    files = [tmp_path / "empty", kubeconfig(tmp_path / "a"), kubeconfig(tmp_path / "b", "b"), tmp_path / "no"]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    assert find_credentials().authorization() == "Bearer token-a"
    assert find_credentials(context="b").server == "https://b.invalid"
    with pytest.raises(ClusterError, match="has no context c"):
        find_credentials(context="c")


def test_a_credential_plugin_gives_the_token(tmp_path):
    answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "x", "status": {"token": "fresh"}}
    file = kubeconfig(tmp_path / "k", user=plugin(f"echo '{json.dumps(answer)}'"))
    assert find_credentials(file).authorization() == "Bearer fresh"


def test_a_failing_plugin_is_an_error_and_not_an_anonymous_user(tmp_path):
    file = kubeconfig(tmp_path / "k", user=plugin("echo session expired >&2; exit 1"))
    with pytest.raises(ClusterError, match=r"plugin of context a failed: .*session expired"):
        find_credentials(file)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no current context"),
        ("just words", "is not a kubeconfig"),
        ("token: [secret", "is not valid YAML$"),
        ("current-context: a\ncontexts: [1]", "cannot use the kubeconfig"),
    ],
)
def test_a_wrong_kubeconfig_is_named_with_its_cause(tmp_path, text, cause):
    (tmp_path / "k").write_text(text)
    with pytest.raises(ClusterError, match=cause):
        find_credentials(tmp_path / "k")


def test_a_cluster_without_a_server_does_not_become_localhost(tmp_path):
    with pytest.raises(ClusterError, match="names no server"):
        find_credentials(kubeconfig(tmp_path / "k", cluster={"insecure-skip-tls-verify": True}))


def test_the_proxy_comes_from_the_environment_unless_the_host_is_exempt(tmp_path, monkeypatch):
    file = kubeconfig(tmp_path / "k")
    monkeypatch.setenv("HTTPS_PROXY", "proxy.invalid:3128")
    assert find_credentials(file).proxy == "http://proxy.invalid:3128"
    monkeypatch.setenv("NO_PROXY", "a.invalid")
    assert find_credentials(file).proxy is None
