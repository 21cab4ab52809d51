"""The index's pages: the HTML of PEP 503, the JSON of PEP 691, and a front page for people."""

import json
from collections.abc import Iterable, Iterator, Mapping
from html import escape
from itertools import product
from urllib.parse import quote

from vbuild.commands.index import install
from vbuild.commands.index.entries import HTML_PAGE, JSON_PAGE, MARK, Entry, Shelf

_API_VERSION = "1.1"
# The pages cannot know where they will be served, but a browser does.
_SHOW_ADDRESS = """\
<script>
const here = new URL(".", location.href).href.replace(/\\/$/, "");
for (const place of document.querySelectorAll("var")) place.textContent = here;
</script>"""


def render(shelves: Mapping[Shelf, Mapping[str, Entry]]) -> Iterator[tuple[str, str]]:
    """Yield each page's path and text. A page comes before any page that links to it."""
    projects: dict[str, list[str]] = {}
    for (label, project), by_name in sorted(shelves.items()):
        projects.setdefault(label, []).append(project)
        entries = [by_name[name] for name in sorted(by_name, key=lambda n: (by_name[n].version, n))]
        versions = list(dict.fromkeys(str(entry.version) for entry in entries))
        files = [entry.data for entry in entries]
        yield f"{label}/{project}/{JSON_PAGE}", _json(name=project, versions=versions, files=files)
        yield f"{label}/{project}/{HTML_PAGE}", _html(f"Links for {project}", map(_link, entries))
    for label, names in projects.items():
        yield f"{label}/{JSON_PAGE}", _json(projects=[{"name": name} for name in names])
        yield f"{label}/{HTML_PAGE}", _html(label, (f"{_folder(name)}<br>" for name in names))
    yield HTML_PAGE, _html("Package index", [*_instructions(shelves), _SHOW_ADDRESS])


def _json(**content: object) -> str:
    return json.dumps({"meta": {"api-version": _API_VERSION}, **content}, indent=1) + "\n"


def _html(title: str, body: Iterable[str]) -> str:
    head = [
        '<meta charset="utf-8">',
        f'<meta name="pypi:repository-version" content="{_API_VERSION}">',
        MARK,
        f"<title>{escape(title)}</title>",
    ]
    lines = ["<!DOCTYPE html>", '<html lang="en">', "<head>", *head, "</head>", "<body>"]
    return "\n".join([*lines, f"<h1>{escape(title)}</h1>", *body, "</body>", "</html>", ""])


def _folder(name: str) -> str:
    return f'<a href="{quote(name)}/">{escape(name)}</a>'


def _link(entry: Entry) -> str:
    data = entry.data
    attributes = {"href": f"{data['url']}#sha256={entry.sha256}"}
    if requires := data.get("requires-python"):
        attributes["data-requires-python"] = requires
    if isinstance(metadata := data.get("core-metadata"), dict):
        # Older installers know only the second name.
        for name in ("data-core-metadata", "data-dist-info-metadata"):
            attributes[name] = f"sha256={metadata.get('sha256')}"
    if yanked := data.get("yanked"):
        attributes["data-yanked"] = yanked if isinstance(yanked, str) else ""
    written = " ".join(f'{name}="{escape(str(value))}"' for name, value in attributes.items())
    return f"<a {written}>{escape(data['filename'])}</a><br>"


def _instructions(shelves: Mapping[Shelf, Mapping[str, Entry]]) -> Iterator[str]:
    yield (
        "<p>Each variant has an index of its own. Choose the one that fits your machine. These "
        "commands take the package only from there, and replace any torch with the variant's.</p>"
    )
    newest: dict[str, dict[str, Entry]] = {}
    for (label, project), entries in sorted(shelves.items()):
        newest.setdefault(label, {}).update(
            {project: install.newest(entries.values())} if entries else {}
        )
    for label, entries in newest.items():
        yield f"<h2>{_folder(label)}</h2>"
        for project, pip in product(entries, install.INSTALLERS):
            text = escape("\n".join(install.commands(label, project, newest, pip)), False)
            yield f"<pre>{text.replace(install.ADDRESS, f'<var>{install.ADDRESS}</var>')}</pre>"
