"""Files of records that each end in NUL, as docs/internals/formats.md describes them."""

import os
from typing import Dict, Iterable, List, Mapping, Optional, Union


def joined(records: Iterable[bytes]) -> bytes:
    return b"".join(record + b"\0" for record in records)


def split(data: bytes) -> List[bytes]:
    """A last record that lacks its NUL is not whole, and is left out."""
    return data.split(b"\0")[:-1]


def field(name: str, value: Union[str, int]) -> bytes:
    return os.fsencode(f"{name}={value}")


def encode_fields(fields: Mapping[str, Union[str, int]]) -> bytes:
    return joined([*(field(name, value) for name, value in fields.items()), b"end="])


def decode_fields(data: bytes) -> Optional[Dict[str, str]]:
    """None unless it is whole. NFS shows a part that has not arrived as NULs."""
    pairs = [os.fsdecode(record).partition("=") for record in split(data)]
    if not pairs or pairs.pop()[0] != "end" or not all(name and sign for name, sign, _ in pairs):
        return None
    return {name: value for name, _, value in pairs}
