"""A case for every finding. The expected answers are model-labelled.

A case is what was seen; then the path, and each finding with the first letter of its severity.
"""

from tests.lab.cases import causes, rails, speed, watching

CASES = causes.CASES | rails.CASES | speed.CASES | watching.CASES
FAULTS = causes.FAULTS | rails.FAULTS | speed.FAULTS | watching.FAULTS
