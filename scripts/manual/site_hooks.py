"""MkDocs hooks that publish the README as the index, and linked files outside docs/ as pages."""

import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[2]
_LINK_PATTERN = re.compile(r"(?<=\]\()(?!https?:|#)[^)#]+")


def on_files(files: Any, config: Any) -> Any:
    pages = {"index.md": _read_file("README.md")}
    linked_paths = [_resolve_link(link, "") for link in _LINK_PATTERN.findall(pages["index.md"])]
    for page in files.documentation_pages():
        linked_paths += [
            _resolve_link(link, "docs") for link in _LINK_PATTERN.findall(page.content_string)
        ]
    for path in linked_paths:
        if _get_site_path(path).startswith("source/"):
            text = _read_file(path)
            pages[_get_site_path(path)] = (
                text if path.endswith(".md") else f"# {path}\n\n````\n{text}````"
            )
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    name = page.file.src_uri
    if name.startswith("source/"):
        return markdown
    directory = "" if name == "index.md" else "docs"
    return _LINK_PATTERN.sub(
        lambda link: _get_site_path(_resolve_link(link[0], directory)), markdown
    )


def _resolve_link(link: str, directory: str) -> str:
    """Return the repository path of `link`, which is relative to `directory`."""
    return posixpath.normpath(posixpath.join(directory, link))


def _get_site_path(path: str) -> str:
    """Return the site path of the repository file `path`."""
    if path == "README.md":
        return "index.md"
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return f"source/{path.replace('/', '-').lstrip('.')}.md"


def _read_file(path: str) -> str:
    return (ROOT / path).read_text(encoding="utf-8")
