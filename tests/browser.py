"""A page in headless Chromium, for tests."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import Page, Route, sync_playwright

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def is_local(url: str) -> bool:
    """Whether a URL stays on this machine."""
    parts = urlsplit(url)
    return parts.scheme in ("about", "blob", "data", "file") or parts.hostname in ("localhost", "127.0.0.1", "::1")


@contextmanager
def open_page(width: int = 1280, height: int = 800) -> Iterator[Page]:
    """Yield a blank page, or skip the test if there is no `chromium` on PATH.

    Requests to other machines are blocked. On leaving, any such request and any JavaScript error fails the test.
    """
    executable = shutil.which("chromium")
    if executable is None:
        pytest.skip("there is no `chromium` on PATH")
    problems: list[str] = []

    def block(route: Route) -> None:
        problems.append(f"request to {route.request.url}")
        route.abort()

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable, args=FLAGS) as chromium,
    ):
        page = chromium.new_page(viewport={"width": width, "height": height})
        page.context.route(lambda url: not is_local(url), block)
        page.on("pageerror", lambda error: problems.append(f"JavaScript error: {error}"))
        try:
            yield page
            if not page.is_closed():
                page.evaluate("new Promise((done) => setTimeout(done))")  # delivers the events still under way
        finally:
            assert not problems, "\n".join(problems)
