"""The manual's examples work as written."""

import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import fields

import click
import pytest

import optimizer
from catalog.config import load_config
from catalog.facts.endings import ends_at
from catalog.facts.providers import Abilities, ProviderFacts
from offerbook.cli import COMMANDS, offerbook
from scripts import provider_table
from tests.support.cli import run
from tests.support.manual import commands_of, is_shown_as
from tests.support.offers import offer, stock
from tests.support.optional import ROOT
from tests.support.stand_ins.toy_cloud import ToyWorld
from tests.support.worlds import Faults

pytestmark = [
    pytest.mark.with_starter,
    pytest.mark.filterwarnings("ignore::catalog.errors.OfferbookWarning"),
]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
NEED_A_CLOUD = {"refresh", "publish", "quota", "launch", "run", "stop", "start", "down"}
NEED_A_CLOUD |= {"exec", "queue", "logs", "cancel", "download", "buckets", "autostop", "selftest"}


def blocks(language):
    return [
        pytest.param(text, id=f"{page.stem}-{number}")
        for page in PAGES
        if page.stem != "walk-through"  # test_walk_through.py runs it whole
        for number, text in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)
        )
    ]


@pytest.fixture(autouse=True)
def _beside_the_examples(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "text", [block for block in blocks("sh") if "offerbook " in block.values[0]]
)
def test_commands_run_or_at_least_parse(text):
    for line in re.findall(r"^offerbook (.*)", text, re.M):
        name, *arguments = shlex.split(line, comments=True)
        calls_out = name in NEED_A_CLOUD or {"--orphans", "--online"} & {*arguments}
        if calls_out and "--dry-run" not in arguments:
            parent = click.Context(offerbook, **offerbook.context_settings)
            offerbook.get_command(parent, name).make_context(name, arguments, parent)
        else:
            run(name, *arguments)


@pytest.mark.slow
def test_the_readmes_make_targets_exist_and_the_demo_answers():
    targets = re.findall(r"^make ([a-z-]+)", (ROOT / "README.md").read_text(), re.M)
    recipes = subprocess.check_output(["make", "--dry-run", *targets], cwd=ROOT, text=True)
    demo = re.findall(r"^\S+/offerbook (.*)", recipes, re.M)
    answers = [run(*shlex.split(line)).stdout for line in demo]
    assert "H100" in answers[0] and "Total: $" in answers[-1]
    assert all(len(answer.splitlines()) > 1 for answer in answers)
    assert not re.search("ended|retired|sold out", answers[0])


def test_the_readmes_first_answers_can_be_bought():
    readme = (ROOT / "README.md").read_text()
    search = re.search(r"^offerbook (search .*)", readme, re.M)[1]
    assert not re.search("ended|retired|sold out", run(*shlex.split(search)).stdout)
    example = {}
    exec(re.search(r"^```python\n(.*?)^```", readme, re.M | re.S)[1], example)
    assert ends_at(example["cheapest"]) is None


@pytest.mark.parametrize("text", blocks("console"))
def test_the_output_that_is_shown_is_todays(text):
    def without_ages(output):
        return re.sub(r" +(\d+d|age)$", "", output, flags=re.M)

    for command, shown in commands_of(f"```console\n{text}```"):
        output = run(*shlex.split(command.removeprefix("offerbook "))).stdout
        assert is_shown_as(without_ages(output), without_ages(shown)), output


@pytest.mark.parametrize("text", blocks("python"))
def test_python_examples_run(text, monkeypatch):
    if "provisioning" in text:
        ToyWorld(Faults(monkeypatch), monkeypatch)
        stock([offer("toy", "cheapest", 0.001, "T4")])
    exec(text, {})


@pytest.mark.parametrize("text", blocks("yaml"))
def test_yaml_examples_are_valid(text, home):
    if re.search(r"^(prices|history|clouds|defaults|storage):", text, re.M):
        (home / "config.yaml").write_text(text)
        config = load_config()
        for cloud in config.clouds:
            assert "config.yaml, clouds" not in run("check", cloud).stdout
        assert config != type(config)()
    elif not text.startswith("apiVersion"):
        assert optimizer.plan(optimizer.parse_job(text)).total_cost > 0


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_is_documented_and_has_help(command):
    assert any(f"offerbook {command}" in page.read_text() for page in PAGES)
    assert run(command, "--help").stdout.startswith("Usage:")


def test_the_provider_table_is_up_to_date():
    assert provider_table.PAGE.read_text() == provider_table.page_text(), "run `make docs`"


def test_every_fact_is_documented():
    page = (ROOT / "docs" / "provider-facts.md").read_text()
    names = [field.name for kind in (ProviderFacts, Abilities) for field in fields(kind)]
    assert [name for name in names if not re.search(rf"`\[?{name}\]?`", page)] == []


def test_bash_completes_commands_flags_and_accelerators():
    script = """
        eval "$(_OFFERBOOK_COMPLETE=bash_source offerbook)"
        tab() {
            COMP_WORDS=(offerbook "$@") COMP_CWORD=$# COMPREPLY=()
            _offerbook_completion offerbook; echo "${COMPREPLY[@]}"
        }
        tab sea; tab plan --fro; tab search tpu-v6
    """
    folder = shlex.quote(sys.executable.rpartition("/")[0])
    output = subprocess.check_output(["bash", "-c", f"PATH={folder}:$PATH; {script}"], text=True)
    assert output.splitlines() == ["search", "--frontier", "tpu-v6e"]
