"""The pages of the manual, and their examples."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGE_NAMED = {page.name: page for page in PAGES}


class Block(NamedTuple):
    page: str
    language: str
    text: str


BLOCKS = [
    Block(page.name, language, text)
    for page in PAGES
    for language, text in re.findall(r"^```(\S*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
]


def example(page, words):
    """The one on that page that holds the words."""
    examples = [block for block in BLOCKS if block.page == page and block.language]
    [text] = [block.text for block in examples if words in block.text]
    return text


def with_names(text, names):
    """With the lab's names in place of the made-up ones."""
    for made_up, real in names.items():
        assert made_up in text
        text = text.replace(made_up, str(real))
    return text
