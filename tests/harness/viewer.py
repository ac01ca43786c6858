"""Reading a coordinator's page, over plain HTTP or in a browser."""

import re
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit


def get(url, method="GET", **headers):
    """One request, with no proxy and no redirect."""
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc, timeout=30)) as connection:
        connection.request(method, f"{parts.path}?{parts.query}".rstrip("?"), headers=headers)
        response = connection.getresponse()
        response.text = response.read().decode()
    return response


def row(page, table, text):
    return page.locator(f"#{table} tbody tr").filter(has_text=text)


def colour(locator, style, pseudo=None):
    """Red, green and blue, as the browser has computed them."""
    script = "(node, [style, pseudo]) => getComputedStyle(node, pseudo)[style]"
    return [int(level) for level in re.findall(r"\d+", locator.evaluate(script, [style, pseudo]))]
