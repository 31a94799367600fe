"""Seeded shell commands that change a tree in every way that a step can."""

import shlex

NAMES = ["a", "b", "c d", "-e", ".f", "g\nh", "*"]
EDITS = [
    "echo {n} > {p}",
    "echo {n} > {p}",
    "echo {n} >> {p}",
    ": > {p}",
    "mkdir -p {p}",
    "mkdir -p {p} && echo {n} > {p}/a",
    "mkdir -p {p} && echo {n} > {p}/b",
    "rm -f {p}",
    "rm -rf {p}",
    "rm -rf {p} && mkdir {p}",
    "rm -rf {p} && echo {n} > {p}",
    "[ ! -e {q} ] && [ ! -L {q} ] && [ -d {q_folder} ] && mv {p} {q}",
    "[ -f {p} ] && [ -f {q} ] && mv {p} {q}",
    "rm -rf {p} && ln -s missing/{n} {p}",
    "chmod 755 {p}",
    "chmod 750 {p}",
]


def random_step(random, edits=25):
    """An edit that does not fit the tree fails, and does so on a plain disk too."""

    def path():
        return "./" + "/".join(random.choices(NAMES, [6, 4, 1, 1, 1, 1, 1], k=random.randint(1, 3)))

    lines = []
    while len(lines) < edits:
        one, other = path(), path()
        if not f"{other}/".startswith(f"{one}/"):
            paths = {"p": one, "q": other, "q_folder": other.rpartition("/")[0]}
            quoted = {name: shlex.quote(value) for name, value in paths.items()}
            lines.append(random.choice(EDITS).format(n=random.randrange(10**6), **quoted))
    return "{\n" + "\n".join(lines) + "\n} 2>/dev/null; true"
