"""Amounts of CPU and memory, as users write them for Kubernetes."""

import re
from decimal import Decimal

_NUMBER = r"[0-9]{1,20}(?:\.[0-9]{1,9})?|\.[0-9]{1,9}"
_CPU = re.compile(rf"(?P<cores>{_NUMBER})|(?P<thousandths>[0-9]{{1,20}})m")
_MEMORY = re.compile(rf"(?P<bytes>[0-9]{{1,20}})|(?P<number>{_NUMBER})(?P<unit>k|[KMGTPE]i?)")


def amount(resource: str, text: str) -> Decimal:
    """Cores for a resource such as `cpu_limit`, bytes for one such as `memory_request`. Raises ValueError."""
    if resource.startswith("cpu"):
        value, examples = _cores(text), "2, 0.5 or 250m"
    else:
        value, examples = _bytes(text), "512Mi, 4Gi or 1.5G"
    if not value:
        raise ValueError(f"{text!r} is not a positive quantity. Write it like {examples}.")
    return value


def for_kubernetes(text: str) -> str:
    """REANA's K is Kubernetes' k."""
    return text[:-1] + "k" if text.endswith("K") else text


def _cores(text: str) -> Decimal | None:
    if not (match := _CPU.fullmatch(text)):
        return None
    return Decimal(match["cores"]) if match["cores"] else Decimal(match["thousandths"]) / 1000


def _bytes(text: str) -> Decimal | None:
    if not (match := _MEMORY.fullmatch(text)):
        return None
    if match["bytes"]:
        return Decimal(match["bytes"])
    base = Decimal(1024 if match["unit"].endswith("i") else 1000)
    return Decimal(match["number"]) * base ** ("KMGTPE".index(match["unit"][0].upper()) + 1)
