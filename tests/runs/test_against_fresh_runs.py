"""Random workflows that read in indirect ways get random edits, and `--resume` must equal a fresh run."""

import random
import sys

import pytest
from runs.projects import files_in, serial, stage, yadage
from runs.test_edits import resume, run

# Each reads data/in<N>.txt, or looks at what is in data/, with no command that holds the name.
READERS = [
    "cat data/in{N,9}.txt",
    "n=N; cat data/in$n.txt",
    "cat $(printf 'da%s/i%s.txt' ta nN)",
    "for f in data/*; do cat $f; done",
    "cat $(cat code/list)",
    "d=dat; ls ${d}a",
    "n=N; test -e data/in$n.txt && echo there",
    "cat data/inN.txt | wc -c",
    "(cd data && cat in[N].txt)",
    "bash code/inner.sh",
    "ln -s data OWN/link; cat OWN/../data/inN.txt; ln -sfn ../data OWN/link; cat OWN/link/inN.txt",
]
ON_THE_HOST = [
    "find data -type f | sort",
    f"{sys.executable} -S code/reader.py N",
    f"{sys.executable} -S -c \"import os; print(sorted(os.listdir('da' + 'ta')))\"",
]


class Analysis:
    """Step K runs code/sK.sh, which writes in sK/."""

    def __init__(self, project, seed, readers):
        self.project, self.random, self.readers = project, random.Random(seed), readers
        self.is_serial = seed % 2 == 0
        self.after = {}
        for number in range(4):
            self.rewrite_data(number)
            self.add_step()
        self.rewrite_list()
        self.rewrite_helpers()
        project.add("code/reader.py", "import helper, sys\nprint(helper.read(sys.argv[1]))\n")

    def edit(self):
        edits = [self.rewrite_data] * 3 + [self.remove_data, self.rewrite_list, self.rewrite_helpers]
        edits += [self.add_step, self.rewrite_step, self.remove_result]
        for edit in self.random.sample(edits, 2):
            edit()

    def rewrite_data(self, number=None):
        number = self.random.randrange(6) if number is None else number
        self.project.add(f"data/in{number}.txt", "x" * self.random.randrange(5) + f"{self.random.random()}\n")

    def remove_data(self):
        (self.project.folder / f"data/in{self.random.randrange(1, 6)}.txt").unlink(missing_ok=True)

    def remove_result(self):
        (self.project.workspace / f"s{self.random.randrange(4)}/out").unlink(missing_ok=True)

    def rewrite_list(self):
        self.project.add("code/list", f"data/in{self.random.randrange(6)}.txt\n")

    def rewrite_helpers(self):
        self.project.add("code/inner.sh", f"x=in; cat data/${{x}}{self.random.randrange(6)}.txt")
        salt = "y" * self.random.randrange(99)
        self.project.add(
            "code/helper.py", f"def read(n):\n  return open('data/i' + 'n' + n + '.txt').read() + '{salt}'"
        )

    def add_step(self):
        number = len(self.after)
        self.after[number] = self.random.sample(range(number), min(number, self.random.randrange(3)))
        self.rewrite_step(number)
        if self.is_serial:
            workflow = serial(*(f"bash code/s{n}.sh" for n in self.after))
        else:
            stages = (
                stage(f"s{n}", f"cd {{dir}}/.. && bash code/s{n}.sh", ["init", *(f"s{k}" for k in after)])
                for n, after in self.after.items()
            )
            workflow = yadage(*stages)
        self.project.write(workflow, inputs={"directories": ["code", "data"]})

    def rewrite_step(self, number=None):
        number = self.random.choice(list(self.after)) if number is None else number
        readers = [each.replace("OWN", f"s{number}") for each in self.random.sample(self.readers, 2)]
        lines = [each.replace("N", str(self.random.randrange(6))) for each in readers]
        lines += [f"k={k}; cat s$k/part*" for k in self.after[number]]
        body = "\n".join(lines)
        self.project.add(
            f"code/s{number}.sh",
            f"mkdir -p s{number}\n(\n{body}\n) 2>/dev/null </dev/null >> s{number}/out\n"
            f"while read -r line; do echo $line >> s{number}/part$((++i / 4)); done < s{number}/out",
        )


def results(workspace):
    found = files_in(workspace).items()
    return {
        path: data
        for path, data in found
        if not path.startswith(".job-controller") and "__pycache__" not in path
    }


def compare(project, seed, readers, rounds, *backend):
    """The fresh runs are on this machine."""
    analysis, resumed = Analysis(project, seed, readers), project.workspace
    run(project, *backend)
    kept = 0
    for number in range(rounds):
        analysis.edit()
        kept += len(analysis.after) - len(resume(project))
        plan = project.said
        assert resume(project) == [], project.said
        project.workspace = project.root / f"fresh-{number}"
        run(project, "--backend", "local")
        assert results(resumed) == results(project.workspace), plan
        project.workspace = resumed
    return kept


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 12))])
def test_on_this_machine(project, seed):
    compare(project, seed, READERS + ON_THE_HOST, 3)


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "settings"), [(0, {}), (1, {}), (3, {"packing": {"linger": 20}})])
def test_on_slurm(project, lab, workspace, seed, settings):
    project.configure(slurm=lab.backend_config(**settings), local={"type": "local", "runtime": "none"})
    project.workspace = workspace / "run"
    assert compare(project, seed, READERS, 3, "--backend", "slurm"), "no step was ever kept"
