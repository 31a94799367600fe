"""Random steps that share their files, and what one disk makes of them."""

import itertools
import subprocess
import tempfile

from batch.bench import tree_of

START = "umask 022; mkdir d todo done; echo 0 > n; echo old > d/f; touch todo/1 todo/2; echo 3 > todo/3"
_COMMANDS = (
    "echo $(($(cat n) + 1)) > n",
    "echo $(($(cat n) + 1)) > t.{own}; mv t.{own} n",
    "echo line >> {file}",
    "echo {own} > {file}",
    "echo same > {file}",
    "touch {file}",
    "rm -f {file}",
    "mkdir -p d; echo {own} >> d/{file}",
    "rm -rf d",
    "f=$(ls todo | head -1); mv todo/$f done; echo $f > took.{own}",
    "chmod +x n",
)


def random_steps(chance):
    """Three, of a few kinds, so that they often meet."""
    kinds = chance.sample(_COMMANDS, 3)
    return [chance.choice(kinds).format(own=own, file=chance.choice("fg")) for own in "abc"]


def could_be_shared(folder, commands, scratch):
    """Whether the commands leave these files if they run in one folder, in some order."""
    for order in itertools.permutations(commands):
        with tempfile.TemporaryDirectory(dir=scratch) as plain:
            subprocess.run(["bash", "-ec", "\n".join([START, *order])], cwd=plain, check=True)
            if tree_of(plain) == tree_of(folder):
                return True
    return False
