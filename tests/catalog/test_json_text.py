import json
import random

import pytest

import optimizer
from catalog.errors import InputError
from catalog.json_text import mapping_in
from catalog.yaml_files import MAX_DEPTH, parse_yaml

SCALARS = [
    None,
    True,
    False,
    0,
    -1.5e-7,
    10**30,
    float("nan"),
    "",
    "null",
    "~",
    "a: b #c",
    '"\\\n/',
]


def value(draw, depth):
    size = draw.randint(0, 4)
    if depth == 0 or draw.random() < 0.3:
        return draw.choice(SCALARS)
    if draw.random() < 0.5:
        return [value(draw, depth - 1) for _ in range(size)]
    return {f"Key-{number}": value(draw, depth - 1) for number in range(size)}


@pytest.mark.parametrize("indent", [None, 2])
def test_json_is_read_as_yaml_reads_it(indent):
    for seed in range(100):
        text = json.dumps({"tasks": value(random.Random(seed), 4)}, indent=indent)
        [document] = parse_yaml(text, "job")
        assert mapping_in(text) == document.data


@pytest.mark.parametrize(
    "text",
    [
        "tasks: []",
        "[1]",
        '{"a": 1, "a": 2}',
        '{"<<": {"a": 1}}',
        '{"a": "\\ud800"}',
        '{"a": "b\x85c"}',
        '{"a": ' + "[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1) + "}",
        '{"a": ' + "[" * 100_000,
        '{"a": [' + "1," * 200_000 + "1]}",
    ],
    ids=lambda text: text[:16],
)
def test_what_yaml_reads_otherwise_or_refuses_is_left_to_it(text):
    assert mapping_in(text) is None


def test_a_mistake_in_a_json_job_is_given_its_line():
    with pytest.raises(InputError, match="line 4: hours"):
        optimizer.parse_job(json.dumps({"tasks": [{"hours": "soon"}]}, indent=2))
