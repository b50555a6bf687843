import sys

import pytest

from lull.submit.software import projects, recipes
from lull_formats.errors import InputError

ENVIRONMENT = (
    "channels:\n  - bioconda\n  - defaults\ndependencies:\n  - r-base\n  - pip:\n    - a\n"
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_are_read_however_they_were_saved(tmp_path, encoding, newline):
    (tmp_path / "e.yml").write_text(ENVIRONMENT, encoding, newline=newline)
    (tmp_path / "r.txt").write_text("numpy  # café\n", encoding, newline=newline)
    assert recipes.read(tmp_path / "e.yml")[1:4] == (["bioconda", "main"], ["r-base", "pip"], "a")
    assert recipes.read(tmp_path / "r.txt").requirements.splitlines() == ["numpy  # café"]


def test_the_python_is_the_one_named_beside_the_file_or_else_this_one(tmp_path):
    (file := tmp_path / "r.txt").write_text("")
    assert recipes.read(file).packages[0] == f"python 3.{sys.version_info.minor}.*"
    (tmp_path / ".python-version").write_text("3.9\n")
    assert recipes.read(file).packages[0] == "python 3.9.*"


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("-r more/inner.txt", "more/inner.txt"),
        ("-r more/inner.txt", "more/pins.txt"),
        ("-e .", "more/code.py"),
        ("-e .", "more/dist/code.py"),
        ("-e .", "more/table.csv"),
        ("-e .", "pyproject.toml"),
        ('-e "./my pkg"', "my pkg/code.py"),
        ("./my pkg ; python_version > '3'", "my pkg/code.py"),
        ("-e file://{}/my%20pkg#egg=mine", "my pkg/code.py"),
        ("-r 'my pkg/inner.txt'", "my pkg/inner.txt"),
        ("-e more", "more/code.py"),
        ("./more[extra]", "more/code.py"),
        ("mine @ file://{}/more", "more/code.py"),
        ("a-1-py3-none-any.whl", "a-1-py3-none-any.whl"),
        ("--find-links more", "more/b.whl"),
    ],
)
def test_a_change_to_a_local_file_that_pip_reads_asks_for_a_new_build(tmp_path, line, file):
    (tmp_path / "more" / "dist").mkdir(parents=True)
    (tmp_path / "my pkg").mkdir()
    for name in ("more/pins.txt", "more/code.py", "a-1-py3-none-any.whl"):
        (tmp_path / name).write_text("")
    (tmp_path / "more/inner.txt").write_text("-c pins.txt\n-r inner.txt\n")
    (listed := tmp_path / "r.txt").write_text(f"more\n{line.format(tmp_path)}\n")
    before = list(recipes.read(listed).inputs())
    assert list(recipes.read(listed).inputs()) == before
    (tmp_path / file).write_text("changed")
    assert list(recipes.read(listed).inputs()) != before


def test_results_beside_a_local_package_are_not_its_source(tmp_path):
    code = ("setup.py", "namespace/sub/module.py")
    others = ("out.0.txt", "results/1.json", "build/lib/module.py", "v/pyvenv.cfg", "v/lib/a.py")
    for name in (*code, *others):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("")
    assert [path.name for path in projects.source_in(tmp_path)] == ["namespace", "setup.py"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("e.yml", "dependencies:\n\t- a", "line 2: this is not an environment file"),
        ("e.yml", "name: x", "missing required field `dependencies`"),
        ("e.yml", "dependencies:\n  - npm: [a]", "'npm' is not a section"),
        ("pyproject.toml", "[project]", "cannot build an environment from pyproject.toml"),
    ],
)
def test_a_file_that_cannot_be_built_is_refused_with_the_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        recipes.read(tmp_path / name)
