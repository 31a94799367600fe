"""A hypothesis strategy that spoils one place in sound data."""

import copy

from hypothesis import strategies as st

WRONG_VALUES = [
    None,
    "",
    "x",
    "{",
    "$",
    "..",
    "~nobody-has-this-name",
    "a\0",
    -1,
    0.5,
    True,
    [],
    [[]],
    [None],
    {},
]
WRONG_VALUES += [{"a": {}}, [{"a": 1}], {"$ref": "#"}, {"$ref": 3}, {"step": None}, {"expression_type": 1}]


def _places(data):
    if isinstance(data, dict | list):
        for key in list(data) if isinstance(data, dict) else range(len(data)):
            yield data, key
            yield from _places(data[key])


@st.composite
def spoiled(draw, sound):
    data = copy.deepcopy(sound)
    places = list(_places(data))
    holder, key = places[draw(st.integers(0, len(places) - 1))]
    if draw(st.integers(0, 7)):
        holder[key] = draw(st.sampled_from(WRONG_VALUES))
    else:
        del holder[key]
    return data
