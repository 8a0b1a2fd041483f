"""The docs' commands, tables and Python examples work, and their links lead somewhere."""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tomllib
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import pytest
from support import ROOT, table

from jax_conformance import Backend
from jax_conformance.harness.commands.arguments import Parser
from jax_conformance.harness.commands.main import COMMANDS, main
from jax_conformance.harness.judging.cases.execute import Execution
from jax_conformance.harness.judging.cases.subject import Subject
from jax_conformance.harness.judging.cases.verdict import decide
from jax_conformance.harness.model.catalogue import every_case
from jax_conformance.harness.model.declarations import Declaration
from jax_conformance.harness.model.ownership import SCRIPT_DOCSTRING
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.runs.plan import plan
from jax_conformance.harness.semantics import registry

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]
# What may come before the arguments, as in `scripts/env python run_conformance.py`.
LAUNCHER = re.compile(r"((time|scripts/env|\w+=\S*) )*(\S*jax-conformance|python3? run_conformance\.py) ")
SHELL_OPERATORS = ("&&", "||", "|", ";", "(", ")")
# A path that starts with one of these is the repository's. Any other is the reader's own.
SOURCE_FOLDERS = (
    ".ci",
    "benchmarks",
    "docs",
    "examples",
    "limitations",
    "scripts",
    "suites",
    "tests",
    "tools",
)


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [text for tag, text in found if tag == language]


def each_page(having=lambda page: True):
    pages = [page for page in PAGES if having(page)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def shell_lines(page):
    for script in blocks(page, "sh"):
        yield from script.replace("\\\n", " ").splitlines()
    for session in blocks(page, "console") + blocks(page, ""):
        yield from re.findall(r"^\$ (.*)", session.replace("\\\n", " "), re.MULTILINE)


def simple_commands(line):
    lexer = shlex.shlex(line.replace("$SLURM_ARRAY_TASK_ID", "1"), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    for is_operator, group in groupby(lexer, key=SHELL_OPERATORS.__contains__):
        words = list(group)
        if not is_operator:
            yield words
        for word in words:
            if word.startswith("--wrap="):
                yield from simple_commands(word.removeprefix("--wrap="))


def commands(page):
    """Each as a list of words, with aliases expanded."""
    aliases, found = {}, []
    for line in shell_lines(page):
        for program, *words in simple_commands(line):
            if program == "alias":
                name, _, meaning = words[0].partition("=")
                aliases[name] = shlex.split(meaning)
            else:
                found.append(aliases.get(program, [program]) + words)
    return found


def own_commands(page):
    """The arguments of each call of jax-conformance."""
    lines = (f"{shlex.join(words)} " for words in commands(page))
    return [shlex.split(line[match.end() :]) for line in lines if (match := LAUNCHER.match(line))]


class Parsed(BaseException):
    """Stops a command once it has its options. `main` would catch an Exception."""


def options_of(words):
    def stopping(parse):
        def parse_and_stop(parser, argv):
            raise Parsed(parse(parser, argv))

        return parse_and_stop

    with pytest.MonkeyPatch.context() as patch:
        for method in ("parse_args", "parse_intermixed_args"):
            patch.setattr(Parser, method, stopping(getattr(Parser, method)))
        try:
            main(words)
        except Parsed as parsed:
            return parsed.args[0]
        except SystemExit as after_help:
            assert after_help.code == 0
            return argparse.Namespace()
    pytest.fail(f"the parser refuses `{shlex.join(words)}`")


def is_quick(words, options):
    """`--help` has run by the time that the options are parsed."""
    if not words or "--help" in words:
        return False
    if words[0] == "report":
        # Folders need a run, and a built-in table has too many entries to be quick.
        return not options.folders and not options.device
    return words[0] in ("list", "lint")


@each_page(own_commands)
def test_commands_parse_and_name_real_cases(page):
    for words in own_commands(page):
        options = vars(options_of(words))
        if options.get("suite"):
            continue
        if options.get("only"):
            assert plan(Settings.from_mapping(options).selection)
        if "case_id" in options:
            assert any(case.id == options["case_id"] for case in every_case()), options["case_id"]


@each_page(commands)
def test_commands_name_real_files(page):
    # As in `--device=examples/onnx/backend.py:Onnx`.
    paths = {Path(word.rpartition("=")[2].partition(":")[0]) for words in commands(page) for word in words}
    in_repository = [path for path in paths if path.parts and path.parts[0] in SOURCE_FOLDERS]
    assert [path for path in in_repository if not (ROOT / path).exists()] == []


@each_page(own_commands)
def test_quick_commands_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    for words in own_commands(page):
        options = options_of(words)
        if not is_quick(words, options):
            continue
        # A table or a suite of the reader's own is the one that the page shows.
        for option, language in (("limitations", "toml"), ("suite", "python")):
            for path in map(Path, vars(options).get(option) or []):
                if not path.exists():
                    shown = sorted(blocks(page, language), key=lambda text: not text.startswith("inherits"))
                    path.write_text("\n".join(shown), encoding="utf-8")
        assert main(words) == 0, shlex.join(words)


@pytest.mark.parametrize("command", ["", *COMMANDS], ids=lambda command: command or "run")
def test_every_option_in_the_help_is_documented(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    flag = re.compile(r"--[a-z][a-z-]*")
    documented = {each for page in PAGES for each in flag.findall(page.read_text(encoding="utf-8"))}
    assert set(flag.findall(capsys.readouterr().out)) - documented == set()


@each_page(lambda page: blocks(page, "toml"))
def test_tables_load(page, tmp_path):
    for text in blocks(page, "toml"):
        sections = [each for each in tomllib.loads(text).values() if isinstance(each, dict)]
        if any("match" in each or "expect" in each for each in sections):
            assert table(tmp_path, text)


@each_page(lambda page: blocks(page, "python"))
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A rule that an example registers must not reach the other tests.
    monkeypatch.setattr(registry, "USER_RULES", {})
    namespace = {"__name__": "example"}
    for source in blocks(page, "python"):
        earlier = dict(namespace)
        code = compile(source, f"an example in {page.name}", "exec")
        if source.startswith(SCRIPT_DOCSTRING):
            # A fault's script fails its assertion until JAX is fixed.
            with suppress(AssertionError):
                exec(code, namespace)
        else:
            exec(code, namespace)
        defined = {name: value for name, value in namespace.items() if value is not earlier.get(name)}
        for name, value in defined.items():
            if isinstance(value, Declaration):
                assert_first_case_passes(value)
            elif name.startswith("test_"):
                value()


def assert_first_case_passes(declaration):
    case = next(declaration.cases("example"))
    harness = case.harness()
    subject = Subject(case, harness, list(harness.inputs), seed=0)
    result = decide(case, Execution(subject, Backend()).observe())
    assert result.status == "pass", result.describe()


def test_the_tutorial_runs_as_shown(tmp_path):
    page = ROOT / "docs/tutorial.md"
    (backend,) = blocks(page, "python")
    (tmp_path / "pocket.py").write_text(backend)
    steps = re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.MULTILINE)[1:]
    assert len(steps) > 5
    code = None
    for step in steps:
        command, *shown = step.splitlines()
        command = command.replace("$?", str(code))
        command = command.replace("jax-conformance", f"{sys.executable} -m jax_conformance")
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        done = subprocess.run(
            command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        code, printed = done.returncode, done.stdout.splitlines()
        assert code != 2, done.stderr
        assert [line for line in shown if line != "..." and line not in printed] == [], done.stdout
    assert (tmp_path / "fault/short.py").exists()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page()
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\(([^):]+)\)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []
