from gpurdma.controller.labels.cache import Cache
from gpurdma.controller.settings import Settings


def report(version, path):
    return {"metadata": {"name": "a", "uid": "u", "resourceVersion": version}, "status": {"path": path}}


def test_a_late_event_does_not_turn_a_report_back_but_has_it_read_again():
    fleet = Cache(Settings(), lambda: 0)
    fleet.offer_report(report("10", "none"))
    fleet.offer_report(report("9", "dmabuf"))
    assert (fleet.reports["a"].path, fleet.invalid) == ("none", {"a"})
