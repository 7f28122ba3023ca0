"""Keeps a page's relative links to the repository's other files working on the site.

In a GitHub workflow they lead to the commit that is built, and elsewhere to the checkout.
"""

import os
from pathlib import Path

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util.logging import getLogger


def _address(app: Sphinx, file: Path) -> str:
    if "GITHUB_SHA" in os.environ:
        commit = "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/blob/{GITHUB_SHA}".format_map(os.environ)
        return f"{commit}/{file.relative_to(app.srcdir.parent).as_posix()}"
    return Path(os.path.relpath(file, (app.outdir / app.env.docname).parent)).as_posix()


def _redirect(app: Sphinx, doctree: nodes.document) -> None:
    folder = (app.srcdir / app.env.docname).parent
    for link in list(doctree.findall(addnodes.download_reference)) + list(
        doctree.findall(addnodes.pending_xref)
    ):
        if link.get("reftype") != "myst":
            continue
        if link.get("refdomain") == "doc":
            file, anchor = app.srcdir / f"{link['reftarget']}.md", link.get("reftargetid")
        else:
            path, _, anchor = link["reftarget"].partition("#")
            file = folder / path
        file = file.resolve()
        if file.is_relative_to(app.srcdir):
            continue
        if not file.exists():
            getLogger(__name__).warning(f"there is no file {file}", location=link)
        address = _address(app, file) + (f"#{anchor}" if anchor else "")
        link.replace_self(nodes.reference("", "", *link[0].children, refuri=address))


def setup(app: Sphinx) -> dict[str, bool]:
    """Redirect the links before Sphinx collects their files as downloads."""
    app.connect("doctree-read", _redirect, priority=400)
    return {"parallel_read_safe": True}
