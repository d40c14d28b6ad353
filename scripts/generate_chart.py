"""Writes the chart's files that follow from others. A test fails when one is out of date."""

import re
from pathlib import Path

from gpurdma import __version__
from scripts.chart_values import read_values, reference, schema

ROOT = Path(__file__).resolve().parents[1]
CHART = ROOT / "charts/gpurdma"


def crd_template(manifest: str) -> str:
    """In templates/ and not in the chart's crds/, which Helm never upgrades."""
    labels = '  labels: {{- include "gpurdma.labels" (list . "crd") | nindent 4 }}\n'
    return manifest.replace("{{", '{{ "{{" }}').replace("\nmetadata:\n", f"\nmetadata:\n{labels}", 1)


def generated_files() -> dict[Path, str]:
    values = read_values((CHART / "values.yaml").read_text())
    chart = (CHART / "Chart.yaml").read_text()
    return {
        CHART / "Chart.yaml": re.sub(r"(?m)^(version|appVersion): .*", rf"\1: {__version__}", chart),
        CHART / "templates/crd.yaml": crd_template((ROOT / "crds/gpurdmacapabilities.yaml").read_text()),
        CHART / "templates/check-crd.yaml": crd_template((ROOT / "crds/gpurdmachecks.yaml").read_text()),
        CHART / "values.schema.json": schema(values),
        ROOT / "docs/values.md": reference(values),
    }


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text)
