"""Seeded shell commands that change a tree in every way that a step can."""

NAMES = {
    **{b"a": 12, b"b": 8, b"c d": 1, b"-e": 1, b".f": 1, b"g\nh": 1, b"*": 1},
    **{b"\xff\\": 1, b"x .": 1, "é{b} ".encode(): 1, b"n" * 255: 1},
}
# Old, the epoch, before it, and yet to come.
DATES = ["1000000000.123456789", "1000000000", "0", "-86400.25", "4102444800.5"]
EDITS = [
    "echo {n} > {p}",
    "echo {n} > {p}",
    "echo {n} >> {p}",
    ": > {p}",
    "mkdir -p {p}",
    "mkdir -p {p} && echo {n} > {p}/a",
    "mkdir -p {p} && echo {n} > {p}/b",
    "mkdir -p {p} && yes {few} | head -c 400K > {p}/a",
    "rm -rf {p} && echo {n} > {p}",
    "rm -rf {p} && ln -s missing/{n} {p}",
    "ln -s b {p}",
    "truncate -s 9M {p} && echo {n} >> {p}",
]
# These take something that is there: any {old}, a {file}, or a {folder}.
EDITS += [
    "echo {n} >> {file}",
    ": >> {file}",
    ": <> {file}",
    "printf {few} 1<> {file}",
    't=$(stat -c %y {file}) && printf {few} 1<> {file} && touch -d "$t" {file}',
    "yes {few} | head -c 400K > {file}",
    "truncate -s 3 {file}",
    "sed -i s/1/2/ {file}",
    "rm -f {file}",
    "rm -rf {old}",
    "rm -rf {old} && mkdir {old}",
    "rm -rf {old} && echo {n} > {old}",
    "rm -rf {old} && ln -s a {old}",
    "rmdir {folder}",
    "move {old} {p}",
    "move {old} {p}",
    "move {old} {other}",
    "move {old} spare && move spare {old}",
    "move {old} spare && move {other} {old} && move spare {other}",
    "cp -T {file} {p}",
    "cp -T {file} {other}",
    "cp -aT {old} copy{n} && move copy{n} {p}",
    "cp -aT {folder} copy{n} && rm -rf {folder} && move copy{n} {folder}",
    "chmod {mode} {old}",
    "chmod {mode} {folder}",
    "chmod 555 {folder}",
    "chmod {file_mode} {file}",
    "chmod u+r {old}",
    "touch -c {old}",
    "touch -h -d @{date} {old}",
    "touch -d @{date} {file}",
    "chmod u+w {folder} && echo {n} > {folder}/b; chmod u-w {folder}",
]
# Last in a step, since `mv` may have to copy a folder, which parts its files from their other names.
LINKING = ["ln -T {file} {p}", "ln -T {file} {p} && echo {n} >> {p}", "ln -T {file} {p} && rm -f {file}"]
FUNCTIONS = r"""
# Where `mv` has to copy a folder, it fails loudly on one that it cannot empty.
move() { [ -z "$(find "$1" -type d ! -writable)" ] && mv -fT "$1" "$2"; }
# pick NAME NUMBER TEST...
pick() {
  mapfile -t -d '' found < <(find . -mindepth 1 -path ./own -prune -o "${@:3}" -print0 | sort -z)
  ((${#found[@]})) && printf -v "$1" %s "${found[$2 % ${#found[@]}]}"
}
"""
PICKS = {"old": "-true", "other": "-true", "file": "-type f", "folder": "-type d"}


def random_edits(random, count, links=0):
    """Each prints its exit status. One that does not fit the tree fails, and does so on a plain disk too."""
    edits = [*random.choices(EDITS, k=count), *random.choices(LINKING, k=links)]
    return "{\n" + FUNCTIONS + "\n".join(_filled(edit, random) for edit in edits) + "\n} 2>/dev/null\n"


def _filled(edit, random):
    path = b"./" + b"/".join(random.choices(list(NAMES), NAMES.values(), k=random.choice([1, 1, 2, 2, 3])))
    command = edit.format(
        p="$'" + "".join(chr(c) if chr(c) in "./abn" else f"\\{c:03o}" for c in path) + "'",
        n=random.randrange(10**6),
        few=random.randrange(3),
        date=random.choice(DATES),
        mode=random.choice(["755", "750", "700", "555", "500", "777"]),
        file_mode=random.choice(["644", "444", "600", "400", "666"]),
        **{name: f'"${name}"' for name in PICKS},
    )
    picks = [
        f"pick {name} {random.randrange(999)} {test} && "
        for name, test in PICKS.items()
        if f"{{{name}}}" in edit
    ]
    return f"{''.join(picks)}{{ {command}; }}; echo status $?"
