import re

from workflow.projects import CHECKOUT


def code_in(page, language):
    """All of a page's code in that language."""
    blocks = re.findall(rf"^```{language}\n(.*?)^```", (CHECKOUT / "docs" / page).read_text(), re.S | re.M)
    assert blocks
    return "\n".join(blocks)
