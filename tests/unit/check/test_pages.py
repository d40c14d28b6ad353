"""The pages that a check's result makes for a vendor, and what the check stores for them."""

from dataclasses import replace

from gpurdma.check.members import member_of
from gpurdma.check.records import records_of
from gpurdma.cli.render import check as render
from gpurdma.cli.render import markdown
from gpurdma.model.check import Check, CheckSpec, CheckStatus
from gpurdma.model.conclusions import Finding
from tests.lab.imagined_fabric import Fabric, check, fleet
from tests.lab.reports import changed, example, healthy

CHECK = Check(metadata={"name": "rack"}, spec=CheckSpec())
PART = {"guid": "old-guid", "serial": "MT2301", "part_number": "MCX75310", "slot": "7", "firmware": "28.39"}
SWAPPED = changed(healthy(2), nic={"guid": "new-guid"})
PRESENT = {("odd", nic): record for nic, record in records_of(SWAPPED).items()}


def lossy_check():
    report = changed(
        healthy(2), host={"serial": "CHASSIS9"}, nic=PART | {"error_counters": {"link_downed": 2}}
    )
    members = [*fleet(3), member_of("odd", "rack-0", report, CHECK.spec)]
    fabric = Fabric(
        {("odd", "mlx5_1"): "loses"}, lies={"odd": lambda truth: truth.but(link_errors={"symbol_error": 3})}
    )
    return CheckStatus.model_validate(check(members, fabric, CHECK.spec).to_json())


def row_of(page, nic):
    return next(line for line in page.splitlines() if line.startswith(f"| odd | {nic} |"))


def test_a_blamed_rail_is_shown_as_it_was_during_the_check():
    status = lossy_check()
    assert [rail.nic for node in status.results for rail in node.rails if rail.record] == ["mlx5_1"]
    page = render.as_markdown(CHECK, status, PRESENT)
    assert "old-guid" in row_of(page, "mlx5_1")
    assert "new-guid" in row_of(page, "mlx5_0")
    junit = render.as_junit(CHECK, status, PRESENT)
    for title, fact in {
        "Chassis serial": "CHASSIS9",
        "NIC serial": "MT2301",
        "Part number": "MCX75310",
        "Slot": "7",
        "Kernel": "6.8.0-51-generic",
        "GPU driver": "580.95.05",
        "Error counters before the check": "link_downed=2",
        "Link errors during a stream": "symbol_error=3; 10 in all fail",
        "Retransmissions in a million packets": "9000; 1 or more fail",
        "Least sound Gb/s": "313",
    }.items():
        assert f"| {title} | {fact} |" in page
        assert f"{title}: {fact}" in junit


def test_a_check_that_stored_no_identity_says_so_and_blames_no_new_part():
    stored = lossy_check().to_json()
    del stored["results"][-1]["rails"][1]["record"]
    status = CheckStatus.model_validate(stored)
    page = render.as_markdown(CHECK, status, PRESENT)
    assert "new-guid" not in row_of(page, "mlx5_1")
    assert "did not store" in page
    assert "did not store" in render.as_junit(CHECK, status, PRESENT)


def test_a_rail_with_a_fault_of_its_own_keeps_its_cross_beside_its_links_result(capsys):
    spec = CheckSpec(mode="reach")
    status = check(
        [*fleet(3, mode="reach"), member_of("odd", "", example("broken", 2), spec)], Fabric(), spec
    )
    render.print_terminal(CHECK, status)
    assert ["odd", "Failed", "X", "X"] in [line.split() for line in capsys.readouterr().out.splitlines()]
    assert "| Passed, but IommuTranslation |" in row_of(render.as_markdown(CHECK, status, {}), "mlx5_0")


def test_a_node_whose_links_failed_is_not_shown_as_untested(capsys):
    render.print_terminal(CHECK, check(fleet(2), Fabric({("gpu-0", "mlx5_1"): "small MTU"}), CHECK.spec))
    printed = capsys.readouterr().out
    assert "Undecided" in printed
    assert "Untested" not in printed


def test_a_fix_keeps_its_commands_and_nothing_else_in_it_is_markup():
    finding = Finding(code="X", severity="error", message="m", fix="Run `setpci -s <bridge>` on [a](b) <i>.")
    assert r"**Fix:** Run `setpci -s <bridge>` on \[a\](b) \<i\>." in markdown.findings([finding])
    status = CheckStatus(phase="Passed", message="Its options `explain` gives.")
    assert "`explain` gives" in render.as_markdown(CHECK, status, {})


def test_the_records_of_a_fleet_that_fails_everywhere_are_bounded():
    node = member_of("", "", example("broken", 8), CHECK.spec)
    status = check([replace(node, name=f"gpu-{number}") for number in range(20)], Fabric(), CHECK.spec)
    assert sum(bool(rail.record) for result in status.results for rail in result.rails) == 64
