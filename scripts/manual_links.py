"""An MkDocs hook that makes links to files outside docs/ work in the built manual.

Pages link to files such as config/hyoid.service by their relative path, which works on a git host.
This hook copies each such file into the manual, under repository/, and points the link at the copy.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
RELATIVE_LINK = re.compile(r"(?<=\]\()[^):#\s]+(?=[#)])")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Adds each file outside docs/ that a page links to."""
    for page in files.documentation_pages():
        for link in RELATIVE_LINK.findall(page.content_string):
            target = _linked_file(page, link)
            if target and _uri(target) not in files.src_uris and not target.is_relative_to(DOCS):
                files.append(File.generated(config, _uri(target), abs_src_path=str(target)))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Points each link at its target's place in the manual. MkDocs reports the broken links."""

    def relink(link: re.Match[str]) -> str:
        target = _linked_file(page.file, link[0])
        if target is None:
            return link[0]
        return os.path.relpath(_uri(target), Path(page.file.src_uri).parent)

    return RELATIVE_LINK.sub(relink, markdown)


def _linked_file(page: File, link: str) -> Path | None:
    """The file in the repository that a link on this page names, or None if there is none."""
    target = (Path(page.abs_src_path or DOCS / page.src_uri).parent / link).resolve()
    return target if target.is_file() and target.is_relative_to(ROOT) else None


def _uri(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return f"repository/{path.relative_to(ROOT).as_posix()}"
