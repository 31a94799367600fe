import os

WORD_AT_IMPORT = os.environ.get("WORD", "default")


def twice(n):
    return 2 * n
