import pytest

from tests.released import Released


def test_the_released_code_runs_in_place_of_the_installed_package(cluster, released):
    program = released.python(cluster, "-c", "import shardctl; print(shardctl.__file__)")
    assert program.wait() == 0
    assert program.output.strip() == str(released.folder / "shardctl/__init__.py")
    assert "Usage:" in released.shardctl(cluster, "--help").stdout


def test_a_missing_commit_is_named_with_the_remedy(tmp_path):
    with pytest.raises(pytest.fail.Exception, match=r"0000000 is missing .* shallow clone"):
        Released.unpack(tmp_path, "0000000")
