"""The docs' examples run, their links lead somewhere, and they name every option."""

import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import coplay
import coplay_learner
from coplay_learner.algorithms import ALGORITHMS
from coplay_learner.studies import plan
from coplay_learner.tasks import stages as planning
from coplay_server.envs.registry import ENVIRONMENTS
from documented import PAGES, blocks
from support import ROOT, config_for, train


def examples(language):
    return [
        pytest.param(code, id=path.name, marks=marks_of(code))
        for path, text in PAGES.items()
        for code in blocks(text, language)
    ]


def marks_of(code):
    needs = {"stable_baselines3": pytest.mark.ecosystem, "onnxruntime": pytest.mark.programs}
    return [mark for library, mark in needs.items() if library in code]


@pytest.mark.parametrize("code", examples("python"))
def test_python_examples_run(code, client, command):
    if "runs/first" in code or "policy.onnx" in code:
        changes = {"env.name": "battle-2s3z", "env.num_envs": 2, "steps": 2, "eval.episodes": 1}
        train(client, Path("runs/first"), "battle-ppo", changes)
    if "policy.onnx" in code:
        command("export", "runs/first", "--out", "policy.onnx")
    exec(code, {})


@pytest.mark.parametrize("text", examples("toml"))
def test_toml_examples_are_valid(client, tmp_path, monkeypatch, text):
    monkeypatch.syspath_prepend(ROOT / "examples")
    (path := tmp_path / "example.toml").write_text(text)
    if "seeds" in text:
        plan.read_study(str(path)).check(lambda _: client)
    elif "module" not in text:
        planning.plan(config_for(str(path), {}), client)


def anchors(text):
    """Returns the names that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings():
    for page, text in PAGES.items():
        prose = re.sub("```.*?```", "", text, flags=re.DOTALL)
        for target, heading in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", prose):
            path = (page.parent / target).resolve() if target else page
            assert path.exists(), f"{page.name} links to {target}"
            assert not heading or heading in anchors(PAGES[path]), (
                f"{page.name}: {target}#{heading}"
            )


def test_the_pages_that_code_and_comments_name_exist():
    folders = ["benchmarks", "clients/python", "deploy", "env_server", "examples", "learner"]
    kinds = (".py", ".toml", ".proto", ".js", ".cc", ".yaml", ".yml")
    files = [path for name in folders for path in (ROOT / name).rglob("*") if path.suffix in kinds]
    named = set(re.findall(r"docs/[a-z/-]+\.md", " ".join(path.read_text() for path in files)))
    assert len(named) > 10
    assert [name for name in named if ROOT / name not in PAGES] == []


def test_the_reference_has_the_real_names_and_arguments():
    text = PAGES[ROOT / "docs/reference/python.md"]
    for name, listed in re.findall(r"`(coplay\w*\.[\w.]+)(?:\((.*?)\))?`", text):
        if name != "coplay.sb3_env":  # Only `make test-ecosystem` has Stable-Baselines3.
            found = pkgutil.resolve_name(name)
            if listed:
                assert set(listed.split(", ")) <= set(inspect.signature(found).parameters), name
    for package in (coplay, coplay_learner):
        assert [name for name in package.__all__ if f"{package.__name__}.{name}" not in text] == []


def test_every_option_is_documented():
    text = "".join(PAGES.values())
    kinds = [*ALGORITHMS.values(), *(entry.kind for entry in ENVIRONMENTS.values())]
    names = {name for kind in kinds for name in kind.options_type.model_fields}
    assert {name for name in names if f"`{name}`" not in text} == set()
