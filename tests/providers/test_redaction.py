"""Hiding secrets in what a server or a plug-in says."""

from itertools import permutations

import pytest

from mailsvc.providers.redaction import redact


@pytest.mark.parametrize("secrets", [*permutations(["hunter2", "hunter2-and-more"])])
def test_a_secret_that_contains_another_is_hidden_whole_in_either_order(secrets):
    assert redact("bad key hunter2-and-more", secrets) == "bad key [hidden]"
