"""An example that selects `path` alone sends its pods to nodes that are known to be broken."""

import re

import pytest
import yaml

from gpurdma.model.labels import HEALTHY_LABEL, PREFIX
from tests.lab.manual import PAGES


def placements(document):
    """Each mapping that places pods by labels: a pod's spec or a Kueue flavor's."""
    if isinstance(document, dict):
        if {"nodeSelector", "affinity", "nodeLabels"} & document.keys():
            yield document
        document = list(document.values())
    for child in document if isinstance(document, list) else ():
        yield from placements(child)


def examples(page):
    text = page.read_text()
    blocks = re.findall(r"^ *```ya?ml\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL)
    blocks += re.findall(r"`(nodeSelector: \{.*?\})`", text)
    found = placements([document for block in blocks for document in yaml.safe_load_all(block)])
    return [pytest.param(each, id=page.name) for each in found if PREFIX in str(each)]


EXAMPLES = [each for page in PAGES for each in examples(page)]


def test_the_examples_are_found():
    assert {"README.md", "scheduling.md"} <= {each.id for each in EXAMPLES}


@pytest.mark.parametrize("spec", EXAMPLES)
def test_every_example_that_uses_our_labels_selects_healthy_nodes(spec):
    assert (spec.get("nodeSelector") or spec.get("nodeLabels") or {}).get(HEALTHY_LABEL) == "true"
