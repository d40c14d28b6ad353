"""YAML in which text stays text for kubectl too."""

import re
import sys

import yaml


class _Dumper(yaml.CSafeDumper):
    """Also quotes what PyYAML takes for text and kubectl does not, such as y and 1e5."""


_Dumper.add_implicit_resolver(
    "!not-text", re.compile(r"([yYnN]|[-+]?(0o)?\d[\d_]*(\.\d*)?([eE][-+]?\d+)?)$"), None
)


def print_yaml(data: object) -> None:
    yaml.dump(data, sys.stdout, _Dumper, sort_keys=False)
