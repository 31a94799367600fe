"""Plain JSON requests to the lab's API server, for the lab's own use."""

import json
from collections.abc import Iterator
from typing import Any

import requests

from lab.kubernetes.credentials import Credentials

Object = dict[str, Any]


class AdminApi:
    """Every failure is a `requests.RequestException`. Safe to share between threads."""

    def __init__(self, server: str, credentials: Credentials) -> None:
        self._server = server
        self._credentials = credentials

    def find(self, path: str, **query: str) -> Object | None:
        response = self._send("GET", path, params=query)
        if response.status_code == 404:
            return None
        response.raise_for_status()
        return response.json()

    def request(self, method: str, path: str, body: Object | None = None, **query: str) -> Object:
        response = self._send(method, path, json=body, params=query)
        response.raise_for_status()
        return response.json()

    def watch(self, path: str, **query: str) -> Iterator[Object]:
        options = {"params": {**query, "watch": "true"}, "stream": True, "timeout": (10, None)}
        with self._send("GET", path, **options) as response:
            response.raise_for_status()
            yield from map(json.loads, response.iter_lines(chunk_size=None))

    def is_ready(self) -> bool:
        try:
            return self._send("GET", "/readyz").ok
        except requests.RequestException:
            return False

    def _send(self, method: str, path: str, **options: Any) -> requests.Response:
        with requests.Session() as session:
            session.trust_env = False  # a proxy or CA bundle from the environment would override ours
            session.verify = str(self._credentials.authority)
            session.headers["Authorization"] = f"Bearer {self._credentials.admin_token}"
            return session.request(method, self._server + path, **{"timeout": 30, **options})
