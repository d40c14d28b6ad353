import tarfile

import pytest

from gpurdma import __version__
from tests.lab.image import BASE, IMAGE

pytestmark = [pytest.mark.node, pytest.mark.timeout(900)]


def test_it_adds_at_most_250_mb_to_its_base(builder):
    def size(image):
        with tarfile.open(builder.export(image)) as archive:
            return sum(member.size for member in archive)

    added = (size(IMAGE) - size(BASE)) / 1e6
    print(f"\nThe image adds {added:.0f} MB to its base")
    assert 0 < added <= 250


def test_it_runs_this_version_as_nobody(builder):
    assert builder.run("gpurdma", "--version") == f"gpurdma {__version__}"
    assert builder.run("id", "-u") == "65534"


def test_pyverbs_is_the_distributions_with_its_providers(builder):
    code = (
        "import pyverbs.providers.efa.efadv, pyverbs.providers.mlx5.mlx5dv as module; print(module.__file__)"
    )
    assert builder.run("python", "-c", code).startswith("/usr/lib/python3/dist-packages/pyverbs/")


def test_it_has_no_compiler_and_no_installer_of_python_packages(builder):
    assert (
        builder.run("sh", "-c", "for name in cc gcc clang ld nvcc pip sh; do command -v $name; done")
        == "/usr/bin/sh"
    )
