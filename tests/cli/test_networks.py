"""Whole networks against PyTorch: scripts/with-pytorch pytest tests/cli/test_networks.py"""

import pytest

pytest.importorskip("torch")

from scripts.networks import catalogue, check


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    return tmp_path_factory.mktemp("networks")


@pytest.mark.parametrize("precision", check.TOLERANCES)
@pytest.mark.parametrize("name", catalogue.SEEDED)
def test_network_matches_pytorch(exports, name, precision):
    assert check.error_of(name, exports, precision) <= check.TOLERANCES[precision]
