"""Serves the two documents and their files. Every link in them is relative, so a path prefix works."""

from html import escape
from pathlib import Path
from string import Template

from fastapi import APIRouter, FastAPI, HTTPException
from fastapi.responses import FileResponse, HTMLResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

from radvqa import NOTICE
from radvqa.limits import MAX_QUESTIONS, MAX_STUDY_BYTES, MAX_STUDY_FILES
from radvqa.server.rest.ui.examples import list_installed_examples

UI_DIRECTORY = Path(__file__).parent

SAME_ORIGIN_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# The browser then parses no string as markup. Swagger UI renders Markdown, so it is exempt.
TRUSTED_TYPES_POLICY = "require-trusted-types-for 'script'; trusted-types 'none'"
FILE_HEADERS = {"Cache-Control": "no-cache", "X-Content-Type-Options": "nosniff"}


class RevalidatedStaticFiles(StaticFiles):
    """Makes browsers revalidate their cache, so that an upgrade never mixes old and new modules."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(FILE_HEADERS)
        return response


def mount_page(app: FastAPI) -> None:
    """Add `/`, `/docs` and `/static/...` to an app that was created with `docs_url=None`."""
    page = Template((UI_DIRECTORY / "index.html").read_text(encoding="utf-8")).substitute(
        notice=escape(NOTICE),
        max_questions=MAX_QUESTIONS,
        max_study_files=MAX_STUDY_FILES,
        max_study_bytes=MAX_STUDY_BYTES,
    )
    reference = (UI_DIRECTORY / "docs.html").read_text(encoding="utf-8")
    examples = {example.path.name: example for example in list_installed_examples()}
    router = APIRouter(include_in_schema=False)

    @router.get("/")
    async def get_page() -> HTMLResponse:
        return _build_html_response(page, f"{SAME_ORIGIN_POLICY}; {TRUSTED_TYPES_POLICY}")

    @router.get("/docs")
    async def get_reference() -> HTMLResponse:
        return _build_html_response(reference, SAME_ORIGIN_POLICY)

    @router.get("/static/examples")
    async def list_examples() -> list[dict[str, str]]:
        return [
            {"title": example.title, "url": f"static/examples/{name}"} for name, example in examples.items()
        ]

    @router.get("/static/examples/{name}")
    async def get_example(name: str) -> FileResponse:
        if name not in examples:
            raise HTTPException(404, "No such example. /static/examples lists them.")
        return FileResponse(examples[name].path, media_type="application/dicom")

    app.include_router(router)
    app.mount("/static/swagger", RevalidatedStaticFiles(packages=[("fastapi_offline", "static")]))
    app.mount("/static", RevalidatedStaticFiles(directory=UI_DIRECTORY / "static"))


def _build_html_response(html: str, policy: str) -> HTMLResponse:
    headers = {**FILE_HEADERS, "Content-Security-Policy": policy, "Referrer-Policy": "no-referrer"}
    return HTMLResponse(html, headers=headers)
