import re
import shlex
import textwrap
import tomllib
from pathlib import Path

import numpy as np
import pytest
import typer

import rtdic
from rtdic.cli.commands import app
from rtdic.config.loading import make_config
from rtdic.config.section import list_section_classes
from rtdic.config.settings import Config
from tests.support import run_command

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md"), ROOT / "models/README.md"])
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
COMMANDS = typer.main.get_command(app).commands


def find_code_blocks(page, *languages):
    found = BLOCK.findall(page.read_text())
    return [(language, textwrap.dedent(code)) for language, code in found if language in languages]


def list_examples(language):
    return [
        pytest.param(code, id=page.name) for page in PAGES for _, code in find_code_blocks(page, language)
    ]


def parse_commands(script):
    """Return the arguments of each `rtdic` command in the shell script."""
    lines = script.replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("rtdic ")]


def read_prose(page):
    return BLOCK.sub("", page.read_text())


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_tutorial_measures_the_true_strain(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = DOCS / "tutorial/first-measurement.md", {}
    _demo, _status, *steps = find_code_blocks(page, "sh", "python")  # the wheel's test runs the demo
    for language, code in steps:
        if language == "python":
            exec(code, own := {})
            names |= own
        for arguments in parse_commands(code):
            result = run_command(*arguments)
            assert result.returncode == 0, result.stderr

    field, strain = names["field"], names["strain"]
    before, moved = names["scene"].compute_ground_truth(names["extensometer"].points, 1.0)
    lengths = [np.linalg.norm(end - start) for start, end in (before, before + moved)]
    assert field.frame == 5 and field.valid.all()
    assert strain == pytest.approx(lengths[1] / lengths[0] - 1, abs=1e-4)
    assert f"reads {strain:.1%}," in page.read_text() and names["neck"] == pytest.approx(2 * strain, rel=0.15)
    assert len(Path("points.csv").read_text().splitlines()) == 1 + 6 * len(field.points)
    assert Path("run.html").exists()


def test_the_python_examples_run():
    codes = [code for _, code in find_code_blocks(DOCS / "reference/python.md", "python")]
    assert len(codes) >= 3
    exec("\n".join(codes), {})


@pytest.mark.parametrize("code", list_examples("toml"))
def test_settings_are_valid(code, tmp_path):
    (tmp_path / "calibration.json").touch()
    defaults = {"source": {"kind": "simulator"}, "mqtt": {}}  # sections that a fragment may omit
    make_config(defaults | tomllib.loads(code), tmp_path / "rig.toml")


@pytest.mark.parametrize(
    "code", [example for example in list_examples("sh") if parse_commands(*example.values)]
)
def test_command_lines_parse(code):
    for name, *arguments in parse_commands(code):
        COMMANDS[name].make_context(name, arguments)


def test_options_in_the_text_exist():
    known = {
        name: {flag for option in each.params for flag in (*option.opts, *option.secondary_opts)}
        for name, each in COMMANDS.items()
    }
    for page in PAGES:
        for name, rest in re.findall(r"`rtdic ([a-z]+)([^`]*)`", read_prose(page)):
            assert set(re.findall(r"--[\w-]+", rest)) <= known[name] | {"--help"}, (page.name, name)


def test_link_targets_exist():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in find_anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_every_page_and_command_is_listed():
    readme, table = (ROOT / "README.md").read_text(), (DOCS / "reference/commands.md").read_text()
    paths = [page.relative_to(DOCS).as_posix() for page in DOCS.rglob("*.md") if page.name != "index.md"]
    index = (DOCS / "index.md").read_text()
    assert [path for path in paths if f"(docs/{path})" not in readme or f"({path})" not in index] == []
    assert set(re.findall(r"^\| `rtdic (\w+)", table, re.MULTILINE)) == set(COMMANDS)


def test_every_setting_and_status_is_in_the_manual():
    settings = {key for section in list_section_classes() for key in section.model_fields}
    tables = [
        line for page in DOCS.rglob("*.md") for line in page.read_text().splitlines() if line[:1] == "|"
    ]
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`]*`", " ".join(tables)))))
    assert Config in list_section_classes()
    assert settings - words == set()
    assert all(
        f"`{status.name}` | {status.value}" in (DOCS / "reference/python.md").read_text()
        for status in rtdic.Status
    )


def test_every_public_name_loads():
    assert all(getattr(rtdic, name).__name__ == name for name in rtdic.__all__)


@pytest.mark.parametrize("name", ["architecture.md", "development.md"])
def test_the_modules_that_the_developer_pages_name_exist(name):
    paths = re.findall(r"`([\w/]+\.py)`", (DOCS / name).read_text())
    assert paths
    assert [path for path in paths if not ((ROOT / path).exists() or (ROOT / "rtdic" / path).exists())] == []
