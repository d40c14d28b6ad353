from pathlib import Path

import pytest

SUITE = """
import pytest

def test_without_qemu():
    pytest.skip("no QEMU")

@pytest.mark.skipif(True, reason="no compiler")
def test_without_compiler(): ...

@pytest.mark.gpu
def test_without_gpu():
    pytest.skip("no GPU")

def test_without_optional_data():
    pytest.skip("needs ../shared/machines")
"""


@pytest.mark.parametrize(
    ("ci", "outcomes"), [("", {"skipped": 5}), ("true", {"skipped": 2, "failed": 1, "errors": 2})]
)
def test_ci_fails_on_a_skip_that_it_could_have_avoided(pytester, monkeypatch, ci, outcomes):
    monkeypatch.setenv("CI", ci)
    pytester.makeconftest((Path(__file__).parents[2] / "conftest.py").read_text())
    pytester.makeini("[pytest]\nmarkers = gpu")
    pytester.makepyfile(test_suite=SUITE, test_module="import pytest\npytest.importorskip('absent')")
    pytester.runpytest_subprocess("--continue-on-collection-errors").assert_outcomes(**outcomes)
