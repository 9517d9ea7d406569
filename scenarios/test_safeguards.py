"""`make safeguards` is too slow for every run, so this keeps its list from going stale."""

import re

import pytest

from scenarios.safeguards import ROOT, SAFEGUARDS


@pytest.mark.parametrize("safeguard", SAFEGUARDS, ids=lambda safeguard: safeguard.against)
def test_each_names_one_place_in_the_source_and_one_test(safeguard):
    file, words = safeguard.test.split()
    assert (ROOT / safeguard.file).read_text().count(safeguard.text) == 1
    assert len(re.findall(rf"def test_\w*{words}", (ROOT / file).read_text())) == 1
