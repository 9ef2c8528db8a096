"""Every example in the README and the book's pages runs, on less data and with short simulations.

Examples are the fenced `python` blocks, and the `trialwise` commands in `sh` blocks. Installing
and building are tested elsewhere. An example that cannot be run says so and uses `{code-block}`.
The examples in docstrings run too, at full size.
"""

import doctest
import importlib
import re
import shlex
from contextlib import ExitStack
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import trialwise
from trialwise.cli import main

ROOT = Path(__file__).parents[2]
EXAMPLE = re.compile(r"^```python$|^```(sh|bash)\n[^`]*^trialwise ", re.M)
PAGES = [
    page.relative_to(ROOT).as_posix()
    for page in [ROOT / "README.md", *sorted(ROOT.glob("book/*.md"))]
    if EXAMPLE.search(page.read_text(encoding="utf-8"))
]
PACKAGE = Path(trialwise.__file__).parent
MODULES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]
REDUCED_SETTINGS = {
    "fit_diffusion": {"chains": 1, "warmup": 60, "draws": 60},
    "plan": {"repetitions": 2, "workers": 1},
    "run_study": {"repetitions": 2, "workers": 1},
}


def override_settings(function, settings):
    return lambda *args, **kwargs: function(*args, **kwargs | settings)


@pytest.fixture
def small_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    words = trialwise.example_data("fhch2010")
    tables = {
        "speed_acc": trialwise.example_data("speed_acc").query("id <= 5 and block <= 4"),
        # A subset of the items is fitted three times as fast as a subset of every item's trials.
        "fhch2010": words[words["item"].isin(words["item"].unique()[::4])],
        "stroop": trialwise.example_data("stroop").head(7200),
    }
    for name, table in tables.items():
        table.to_csv(f"data/{name}.csv", index=False)
    for name in ["trials.csv", "pilot.csv"]:  # the chapters' placeholders for a reader's file
        tables["fhch2010"].to_csv(name, index=False)
    monkeypatch.setattr(trialwise, "example_data", tables.get)
    for name, settings in REDUCED_SETTINGS.items():
        monkeypatch.setattr(trialwise, name, override_settings(getattr(trialwise, name), settings))


def start_scheduler(stack):
    from distributed import LocalCluster

    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    cluster = LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **options)
    return stack.enter_context(cluster).scheduler_address


@pytest.mark.filterwarnings("ignore::trialwise.sampling.SamplerWarning")  # the chains are too short
@pytest.mark.parametrize("page", PAGES)
def test_page_examples_run(page, small_checkout):
    text = (ROOT / page).read_text(encoding="utf-8")
    namespace, example_count = {}, 0
    for language, block in re.findall(r"^```(python|sh|bash)\n(.*?)^```", text, re.M | re.S):
        if language == "python":
            exec(block, namespace)
            example_count += 1
            continue
        for line in block.replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line, comments=True) or [""]
            if Path(program).name == "trialwise":
                with ExitStack() as stack:
                    arguments = [
                        start_scheduler(stack) if x == "$SCHEDULER" else x for x in arguments
                    ]
                    assert main(arguments) == 0, line
                example_count += 1
    assert example_count


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples_run_as_printed(name, tmp_path, monkeypatch):
    """globs={} hides the module's globals, which a reader who copies the example lacks."""
    monkeypatch.chdir(tmp_path)
    result = doctest.testmod(importlib.import_module(name), globs={}, verbose=False)
    plt.close("all")
    assert result.attempted and not result.failed
