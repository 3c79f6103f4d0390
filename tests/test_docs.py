"""Every example in the docs and the docstrings runs, and every link between pages leads somewhere."""

import ast
import doctest
import importlib
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import threshold_tasks as tt
from tests.support import CONFIGS, ROOT, environment

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The package holds flows/ as a symbolic link, which rglob does not follow.
SOURCES = sorted([*(ROOT / "threshold_tasks").rglob("*.py"), *(ROOT / "flows").rglob("*.py")])
NEEDS_PREFECT = re.compile(r"threshold_tasks(\.| import )(flows|tasks)|prefect")


def blocks(page):
    return re.findall(r"^```(python|sh|yaml)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(text):
    return text.replace("\\\n", " ").splitlines()


def save_if_named(text):
    """A block whose first line is a comment with a file's name is that file."""
    named = re.match(r"# (\S+\.(yaml|py))\n", text)
    return named and Path(named[1]).write_text(text)


def case(*values, name, code):
    """A test's parameters, marked slow if its code needs a Prefect server."""
    return pytest.param(*values, id=name, marks=[pytest.mark.slow] if NEEDS_PREFECT.search(code) else [])


def pages_with_examples():
    """The tutorial has a test of its own."""
    for page in (page for page in PAGES if blocks(page) and page.name != "tutorial.md"):
        code = "".join(text for language, text in blocks(page) if language != "yaml")
        yield case(page, name=page.name, code=code)


def docstrings_with_examples():
    """Read from the source, so that collecting the tests imports no service."""
    for path in SOURCES:
        parts = path.relative_to(ROOT).with_suffix("").parts
        module = ".".join(["threshold_tasks", *(part for part in parts if part not in ("threshold_tasks", "__init__"))])
        for node in ast.walk(ast.parse(path.read_text())):
            documented = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef)
            docstring = (documented and ast.get_docstring(node)) or ""
            if examples := doctest.DocTestParser().get_examples(docstring):
                name = f"{module}.{node.name}" if hasattr(node, "name") else module
                yield case(module, docstring, name=name, code=module + "".join(one.source for one in examples))


@pytest.fixture
def project(client, request):
    """A folder with the example configs and an empty store. Slow cases get a Prefect server too."""
    shutil.copytree(CONFIGS, "configs")
    if request.node.get_closest_marker("slow"):
        request.getfixturevalue("prefect_api")


@pytest.mark.parametrize(("module", "docstring"), list(docstrings_with_examples()))
def test_the_examples_in_a_docstring_run(module, docstring, project):
    namespace = dict(vars(importlib.import_module(module)))
    examples = doctest.DocTestParser().get_doctest(docstring, namespace, module, None, None)
    report = []
    results = doctest.DocTestRunner(verbose=False).run(examples, out=report.append)
    assert not results.failed, "".join(report)


@pytest.mark.parametrize("page", list(pages_with_examples()))
def test_the_examples_run(page, cli, project):
    namespace = {"__name__": "__main__"}
    for language, text in blocks(page):
        if language == "python":
            exec(compile(text, page.name, "exec"), namespace)
        elif language == "yaml":
            save_if_named(text)
        else:
            for line in commands(text):
                words = shlex.split(line, comments=True)
                if words[:1] == ["thresholds"] and not re.search(r"[|>$*]", line):
                    ran = cli(*words[1:])
                    status, output = ran.status, ran.text
                else:
                    done = subprocess.run(line, shell=True, env=environment(), capture_output=True, text=True)
                    status, output = done.returncode, done.stderr
                assert status == int(line.endswith("# exits 1")), f"{line}\n{output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert all(f"docs/{page.name}" in PAGES[0].read_text() for page in PAGES[1:])


def test_the_published_schema_is_current_and_accepts_the_examples():
    import jsonschema
    from ruamel.yaml import YAML

    schema = json.loads((CONFIGS / "schema.json").read_text())
    assert schema == tt.Config.model_json_schema(), "run `python configs/generate.py`"
    for path in CONFIGS.glob("*.yaml"):
        jsonschema.validate(YAML(typ="safe").load(path), schema)


def test_the_library_loads_no_service_until_it_needs_one():
    program = (
        "import sys, threshold_tasks as tt; tt.tune([2, 1], [1, 0], {'maximize': 'f1'}); tt.compare; tt.load_policy;"
        "tt.AdaptiveThreshold; print({'prefect', 'mlflow', 'great_expectations', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
