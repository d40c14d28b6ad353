import json
import logging

import pytest

from gpurdma.cli.logs import configure_logging

FORGED = 'mlx5_0\n{"level": "error"}\x1b[2J'


@pytest.fixture(autouse=True)
def _restore_logging():
    handlers, level = logging.root.handlers[:], logging.root.level
    yield
    logging.root.handlers[:] = handlers
    logging.root.setLevel(level)
    logging.captureWarnings(False)


def test_a_json_record_is_one_line_with_its_plain_fields(capsys):
    configure_logging("json", "info")
    logging.getLogger("x").debug("unseen")
    logging.getLogger("x").info("saw %s", FORGED, extra={"node": "gpu-1", "level": "no", "body": {"a": 1}})
    (line,) = capsys.readouterr().err.splitlines()
    record = json.loads(line)
    assert record.pop("time").endswith("Z")
    assert record == {"level": "info", "logger": "x", "message": f"saw {FORGED}", "node": "gpu-1"}


def test_text_from_a_node_cannot_start_a_line_of_the_text_log(capsys):
    configure_logging("text", "info")
    logging.getLogger("x").error("saw %s", FORGED, extra={"node": FORGED}, exc_info=ValueError(FORGED))
    first, *rest = capsys.readouterr().err.splitlines()
    assert r"saw mlx5_0\n" in first
    assert len(rest) == 2
    assert all(line.startswith("    ") and line.isprintable() for line in rest)
