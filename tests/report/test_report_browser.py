"""The browser that the tests share."""

import browser
import pytest


def test_a_script_error_fails_the_test():
    with pytest.raises(AssertionError, match="broken"), browser.open_page() as page:
        page.set_content("<script>throw new Error('broken')</script>")


def test_only_this_machine_is_local():
    assert all(map(browser.is_local, ["http://127.0.0.1:8000/a", "http://[::1]/", "data:,", "file:///a.html"]))
    assert not browser.is_local("https://localhost.invalid/")
