"""Runs a `run:` block that run_blocks.py has pickled. It goes to the node in the zip file of software.py."""

import io
import os
import pickle
import sys
import traceback

from snakemake.shell import shell


def main(pickled: bytes) -> None:
    loader = pickle.Unpickler(io.BytesIO(pickled))
    (executable, prefix, suffix), block, arguments = loader.load()
    linemaps = {}
    for function, names, linemap in iter(loader.load, None):
        function.__globals__.update(names)
        linemaps[function.__code__.co_filename] = linemap
    shell.executable(os.path.basename(executable))
    shell.prefix(prefix.replace("{", "{{").replace("}", "}}"))
    shell.suffix(suffix.replace("{", "{{").replace("}", "}}"))
    try:
        block(**arguments)
    except Exception as error:
        # The block's code has the line numbers of the Python that Snakemake made of the Snakefile.
        frames = [
            (each.filename, linemaps.get(each.filename, {}).get(each.lineno, each.lineno), each.name, None)
            for each in traceback.extract_tb(error.__traceback__)[1:]
        ]
        sys.exit("".join([*traceback.format_list(frames), *traceback.format_exception_only(error)]).rstrip())
