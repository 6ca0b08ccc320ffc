"""ONNX's node conformance cases, on the host reference."""

import pytest

from tests.conformance import harness


@pytest.mark.parametrize("file_format", harness.FORMATS)
def test_each_case_has_its_listed_outcome(file_format):
    outcomes = harness.outcomes_of(file_format)
    assert harness.listed_outcomes(file_format).keys() <= outcomes.keys()
    surprises = harness.surprises(file_format, outcomes)
    assert not surprises, "\n".join(surprises)
