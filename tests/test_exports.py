import pytest

import shardctl


@pytest.mark.parametrize("name", shardctl.__all__)
def test_what_the_package_exports_can_be_imported(name):
    assert getattr(shardctl, name).__name__ == name
