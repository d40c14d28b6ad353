import pytest

from gpurdma.controller.daemonsets.templates import TemplateError, read_templates, rewritten_images

DAEMONSET = (
    "{kind: DaemonSet, metadata: {name: a}, spec: {selector: {matchLabels: {}}, template: {spec: {}}}}"
)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "must be a DaemonSet"),
        (f"{DAEMONSET}\n---\nkind: Pod", "must be a DaemonSet"),
        (f"{DAEMONSET}\n---\n{DAEMONSET}", "two DaemonSets named a"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "file").write_text(text)
    with pytest.raises(TemplateError, match=cause):
        read_templates(tmp_path / "file")


def pod(written, running, phase="Running"):
    containers = [{"name": "mesh", "image": "proxy"}, {"name": "operator", "image": running}]
    return {
        "metadata": {"annotations": {"gpurdma.io/chart-image": written}},
        "spec": {"containers": containers},
        "status": {"phase": phase},
    }


@pytest.mark.parametrize(
    ("pods", "images"),
    [
        ([], {}),
        ([pod("chart:1", "chart:1"), pod("chart:2", "chart:2")], {}),
        ([pod("chart:1", "mirror:1")] * 2, {"chart:1": "mirror:1"}),
        ([pod("chart:1", "mirror:1"), pod("chart:1", "mirror:2")], None),
        ([pod("chart:1", "chart:1"), pod("chart:1", "mirror:1")], None),
        ([pod("chart:1", "mirror:1", "Failed"), pod("chart:1", "mirror:2")], {"chart:1": "mirror:2"}),
    ],
)
def test_agents_follow_a_rewritten_image_once_the_operators_pods_agree(pods, images):
    assert rewritten_images(pods) == images
