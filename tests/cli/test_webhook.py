from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATABASES = str(ROOT / "docs/tutorial/databases.py")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([DATABASES], "Give --url"),
        ([DATABASES, "--url", "https://127.0.0.1:1", "--service", "a"], "Keep one"),
        ([DATABASES, "--service", "a/b"], "not a valid Service name"),
        ([DATABASES, "--service", "a", "--listen", "a"], "not an address"),
        ([str(ROOT / "shardctl/demo/sites.py"), "--service", "a"], "needs no webhook"),
    ],
)
def test_wrong_flags_are_refused_before_anything_is_registered(offline, arguments, message):
    assert message in offline("webhook", *arguments, status=2).stderr
