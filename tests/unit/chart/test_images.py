"""Which image a published chart runs."""

import pytest

from gpurdma import __version__
from scripts.publish.files import write_chart
from tests.lab.rendering import agent_pods, render
from tests.lab.tools import search_path

pytestmark = pytest.mark.downloads

REPOSITORY = "registry.example.com/team/gpurdma"
DEFAULT = f"{REPOSITORY}:{__version__}"
DIGESTS = {DEFAULT: f"sha256:{'1' * 64}", f"{DEFAULT}-rocm": f"sha256:{'2' * 64}"}
OWN_DIGEST = f"sha256:{'3' * 64}"
CHOICES = [
    ({}, f"{DEFAULT}@{DIGESTS[DEFAULT]}"),
    ({"tag": f"{__version__}-rocm"}, f"{DEFAULT}-rocm@{DIGESTS[f'{DEFAULT}-rocm']}"),
    ({"tag": "mine"}, f"{REPOSITORY}:mine"),
    ({"repository": "mirror.example.com/gpurdma"}, f"mirror.example.com/gpurdma:{__version__}"),
    ({"digest": OWN_DIGEST}, f"{DEFAULT}@{OWN_DIGEST}"),
]


@pytest.fixture(scope="module")
def chart(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", search_path("helm"))
        return write_chart(tmp_path_factory.mktemp("dist"), REPOSITORY, DIGESTS)


@pytest.mark.parametrize(("image", "expected"), CHOICES)
def test_a_published_digest_goes_with_its_own_repository_and_tag_alone(chart, image, expected):
    objects = render({"image": image}, chart=chart)
    operator = objects["Deployment", "gpurdma-operator"]["spec"]["template"]["spec"]
    assert [pod["containers"][0]["image"] for pod in (operator, agent_pods(objects)[""])] == [expected] * 2


def test_the_same_holds_for_a_pool(chart):
    pools = [
        {"name": f"p{n}", "nodeLabel": {"key": f"p{n}"}, "image": image}
        for n, (image, _) in enumerate(CHOICES)
    ]
    pods = agent_pods(render({"agent": {"pools": pools}}, chart=chart, program="helm3"))
    assert [pods[pool["name"]]["containers"][0]["image"] for pool in pools] == [image for _, image in CHOICES]
