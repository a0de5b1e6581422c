"""The manual and examples/: their Python runs, and their links lead somewhere."""

import runpy
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def parse(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def examples(page):
    """The page's Python blocks, padded so that a traceback gives the page's line numbers."""
    blocks = [token for token in parse(page) if token.type == "fence" and token.info == "python"]
    return ["\n" * (block.map[0] + 1) + block.content for block in blocks]


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_examples_run_in_order_in_an_empty_folder(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for source in examples(page):
        exec(compile(source, page, "exec"), namespace)


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda script: script.name)
def test_a_script_runs_in_an_empty_folder_and_reports(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_images_exist(page):
    inline = [child for token in parse(page) for child in token.children or ()]
    links = [urlsplit(token.attrs.get("href") or token.attrs.get("src", "")) for token in inline]
    assert [link.path for link in links if not link.scheme and not (page.parent / link.path).exists()] == []
