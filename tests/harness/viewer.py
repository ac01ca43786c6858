"""One request to a coordinator's page, with no proxy and no redirect."""

from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit


def get(url, method="GET", **headers):
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc, timeout=30)) as connection:
        connection.request(method, parts.path, headers=headers)
        response = connection.getresponse()
        response.text = response.read().decode()
    return response
