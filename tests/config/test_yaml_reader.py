import codecs
import contextlib

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from job_controller.config.yaml_reader import DEPTH_LIMIT, SIZE_LIMIT, parse_yaml
from job_controller.errors import ControllerError

TEXT = "name: Jürgen\nscript: |\n  one\n  two\n"


def read(text):
    return parse_yaml(text.encode() if isinstance(text, str) else text, "f.yaml").data()


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        f"---\n{TEXT}---\n".encode(),
    ],
)
def test_encodings_and_line_ends(content):
    assert read(content) == {"name": "Jürgen", "script": "one\ntwo\n"}


@pytest.mark.parametrize("typed", ["1:30:00", "010", "20.10", "0x1F", "1_000", "2024-01-02", "1e3", ".nan"])
def test_values_that_a_number_would_spoil_stay_text(typed):
    assert read(f"a: {typed}") == {"a": typed}


def test_plain_values():
    assert read("[5, -0.5, true, No, ~, '5', !!str 6]") == [5, -0.5, True, False, None, "5", "6"]


def test_merges_give_way_to_own_keys_and_earlier_merges():
    text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}"
    assert read(text)["c"] == yaml.safe_load(text)["c"] == {"x": 3, "y": 1, "z": 2}


ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 30))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: 1\nb: 2\na: 3\n", "line 3: The key 'a' is already on line 1"),
        ("a:\n\tb: 1\n", "line 2: .*not tabs"),
        ("a:\n\xa0\xa0b: 1\n", "line 2: .*no-break"),
        ("a:\xa01\nb: 2\n", "line 1: .*no-break"),
        ("```yaml\na: 1\n```\n", "line 1: .*backticks"),
        ("a: 1\nb: c: d\n", "line 2: This is not valid YAML"),
        ("a: 1\nb: {workdir}/x\n", "line 2: .*in quotes"),
        ("a: 1\n---\nb: 2\n", "line 3: A second YAML document"),
        ("a: &a [*a]\n", "line 1: No anchor"),
        ("a: !!python/object/apply:os.getcwd []\n", "line 1: The tag"),
        ("a: 1\nb: \0\n", "line 2: .*no control characters"),
        ("a: üüüüüü\nb: \a\n", "line 2: .*no control characters"),
        ("a:\n\tb: 1\n".encode("utf-16"), "line 2: .*not tabs"),
        (TEXT.encode("utf-16-le"), "line 1: .*Save it as UTF-8"),
        (TEXT.encode("utf-32"), "line 1: .*Save it as UTF-8"),
        (b"a: 1\nb: J\xfcrgen\n", "line 2: .*Save it as UTF-8"),
        pytest.param("[" * 1_000_000, f"nested more than {DEPTH_LIMIT}", id="deep"),
        pytest.param("#" * (SIZE_LIMIT + 1), "larger than 4 MiB", id="large"),
        pytest.param(ALIAS_BOMB, "over the limit", id="many aliases"),
        pytest.param(f"a: &a {'x' * 1_000_000}\nb: [{'*a,' * 100}]", "over the limit", id="long aliases"),
    ],
)
def test_refusals_name_the_file_and_line(content, message):
    with pytest.raises(ControllerError, match=f"^f.yaml.*{message}"):
        read(content)


PIECES = [
    *"-:[]{},#?|>'\"\\\n\t\r ",
    "\n  ",
    ": ",
    "- ",
    "&a ",
    "*a",
    "<<: ",
    "!",
    "!!int ",
    "---",
    "%YAML",
    "1",
    "x",
]


@given(st.binary() | st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_content_is_read_or_refused_with_a_message(content):
    with contextlib.suppress(ControllerError):
        read(content)


WORDS = st.text(st.characters(categories=["L", "N", "P", "S", "Zs"]) | st.just("\n"))
KEYS = WORDS.filter(lambda key: key != "<<" and not key.startswith("\xa0"))
DATA = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**20), 10**20) | WORDS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=4),
)


@given(DATA, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.booleans())
def test_what_pyyaml_writes_is_read_back(data, encoding, flow):
    assert read(yaml.safe_dump(data, allow_unicode=True, default_flow_style=flow).encode(encoding)) == data
