import pytest

from job_controller.conda import environment_key
from job_controller.config.step_options import read_options
from job_controller.config.yaml_reader import Node
from job_controller.errors import ControllerError

PLAIN = (
    "channels: [one]\ndependencies:\n  - python=3.10\n  - pip:\n    - -r more/a.txt\nvariables: {A: 1.10}\n"
)
FILES = {
    "env.yaml": PLAIN,
    "env.post-deploy.sh": "echo a\n",
    "env.linux-64.pin.txt": "@EXPLICIT\n",
    "more/a.txt": "-c ../b.txt # pins\nrich\n",
    "b.txt": "rich==13\n",
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(files, typed="env.yaml", save=str.encode):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(save(text))
        return read_options(Node.of({"conda": typed}, str(tmp_path / "reana.yaml")), "options")["conda"]

    return write_and_read


def test_the_key_follows_each_file_but_not_how_it_was_saved(read):
    key = environment_key(read(FILES))
    assert read(FILES)["files"]["variables.sh"] == "export A=1.10\n"
    for encoding in ("utf-8-sig", "utf-16"):
        saved = read(FILES, save=lambda text, how=encoding: text.replace("\n", "\r\n").encode(how))
        assert environment_key(saved) == key
    renamed = {**FILES, "env.yaml": f"# ours\nName: other\nprefix: /x\n{PLAIN.replace('chan', 'Chan')}"}
    assert environment_key(read(renamed)) == key
    for name, text in FILES.items():
        changed = text.replace("3.10", "3.1") if name == "env.yaml" else f"{text}x\n"
        assert environment_key(read({**FILES, name: changed})) != key


@pytest.mark.parametrize(
    ("typed", "text", "words"),
    [
        ("other.yml", "", "There is no conda environment file .*other.yml"),
        ("envs/a", "", "Give a file that ends in .yaml"),
        ("env.yaml", "name: a", "needs `dependencies`"),
        ("env.yaml", "dependencies: [{numpy: 2}]", "line 1: Write a dependency like"),
        ("env.yaml", "dependencies: [{pip: [-r no.txt]}]", "no.txt, which is not there"),
        ("env.yaml", "dependencies: [{pip: [-r loop.txt]}]", "names itself"),
        ("env.yaml", "dependencies: [{pip: [-e ..]}]", "built apart from the project"),
        ("env.yaml", "dependencies: [{pip: [dist/a-1-py3-none-any.whl]}]", "built apart from the project"),
        ("env.yaml", "{channels: [./own], dependencies: []}", "absolute path"),
        ("env.yaml", "{variables: {a;b: 1}, dependencies: []}", "no variable name"),
    ],
)
def test_what_cannot_be_built_is_refused(read, typed, text, words):
    with pytest.raises(ControllerError, match=words):
        read({"env.yaml": text, "loop.txt": "-r loop.txt"}, typed)
