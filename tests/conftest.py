"""In CI a skipped test is a failed one, so that a missing tool cannot pass for a green run."""

import os

import pytest

pytest_plugins = ["pytester"]

OPTIONAL_DATA = "needs ../shared"


def _refuse_skip(report):
    if os.environ.get("CI") != "true" or not report.skipped or hasattr(report, "wasxfail"):
        return
    reason = report.longrepr[2].removeprefix("Skipped: ")
    if not reason.startswith(OPTIONAL_DATA):
        report.outcome = "failed"
        report.longrepr = f"CI must run this test, but it was skipped: {reason}"


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    if not item.get_closest_marker("gpu"):
        _refuse_skip(report)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    _refuse_skip(report)
    return report
