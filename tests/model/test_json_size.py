"""Counting a body's values without decoding it."""

import json
import random

import pytest

from mailsvc.model import json_size, limits
from mailsvc.model.errors import InvalidRequestError


def test_only_values_count_whatever_the_strings_hold(monkeypatch):
    chance = random.Random(1)
    for _ in range(300):
        texts = ["".join(chance.choices('\\",[{a', k=chance.randrange(12))) for _ in range(20)]
        body = json.dumps(texts).encode()
        monkeypatch.setattr(json_size, "_CHUNK", chance.randrange(1, 30))
        monkeypatch.setattr(limits, "JSON_VALUES", 20)
        json_size.check_value_count(body)
        monkeypatch.setattr(limits, "JSON_VALUES", 19)
        with pytest.raises(InvalidRequestError, match="at most 19 values"):
            json_size.check_value_count(body)


def test_a_value_that_holds_itself_has_many_values():
    loop = []
    loop.append(loop)
    assert json_size.has_many_values(loop)
    assert not json_size.has_many_values({"lines": [{"price": 1}] * 100})
