"""The one watch, which keeps the latest state of every job's pod in memory."""

import json
import logging
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace

from job_controller.backend import BackendContext, ControllerError, TransientError
from job_controller.toolkit import Backoff
from job_controller_kubernetes.api import (
    CONNECT_SECONDS,
    PODS,
    SILENCE_SECONDS,
    Api,
    Expired,
    Object,
    error_for,
)
from job_controller_kubernetes.pods import Pod, read_pod

# The server ends each watch before a quiet one could be taken for a dead link.
_WATCH_SECONDS = SILENCE_SECONDS - 10
_RETRY = Backoff(0.2, 5.0)

logger = logging.getLogger(__name__)


class PodWatch:
    """Starts at the first `require`. A deleted pod is remembered until `forget`."""

    def __init__(self, api: Api, selector: str, context: BackendContext) -> None:
        self._api = api
        self._selector = selector
        self._context = context
        self._pods: dict[str, Pod] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._tried = threading.Event()
        self._closed = threading.Event()
        self._error: ControllerError | None = TransientError(
            "The Kubernetes API server has not answered yet."
        )

    def require(self) -> None:
        """Raises what keeps the watch from being up to date."""
        with self._lock:
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="kubernetes watch", daemon=True)
                self._thread.start()
        self._tried.wait(CONNECT_SECONDS + SILENCE_SECONDS)
        if error := self._error:
            raise type(error)(*error.args)

    def pod_of(self, job_id: str) -> Pod | None:
        return self._pods.get(job_id)

    def forget(self, job_id: str) -> None:
        with self._lock:
            self._pods.pop(job_id, None)

    def close(self) -> None:
        self._closed.set()
        self._tried.set()

    def _run(self) -> None:
        failures = 0
        while not self._closed.is_set():
            try:
                self._follow(self._list())
            except Expired:
                logger.debug("The watch on pods has expired (410), so they are listed again.")
            except ControllerError as error:
                self._error = error
            except Exception as error:  # without this thread, no job would ever end
                logger.debug("The watch on pods failed.", exc_info=True)
                self._error = TransientError(
                    f"The watch on pods failed with {type(error).__name__}: {error}."
                )
            self._tried.set()
            failures = failures + 1 if self._error else 0
            self._closed.wait(_RETRY.pause(failures + 1))

    def _list(self) -> str:
        """Returns the version to watch from."""
        listed = set()
        for page in self._api.pages(PODS, labelSelector=self._selector):
            version: str = page["metadata"]["resourceVersion"]
            for pod in map(read_pod, page["items"]):
                listed.add(pod.uid)
                self._store(pod)
        for pod in list(self._pods.values()):
            if pod.uid not in listed:
                self._store(replace(pod, is_gone=True))
        return version

    def _follow(self, version: str) -> None:
        while not self._closed.is_set():
            chunks = self._api.stream(
                PODS,
                labelSelector=self._selector,
                watch="true",
                resourceVersion=version,
                allowWatchBookmarks="true",
                timeoutSeconds=str(_WATCH_SECONDS),
            )
            next(chunks)
            self._error = None
            self._tried.set()
            self._context.wake()
            try:
                for event in _events(chunks):
                    version = self._take_in(event["type"], event["object"])
            except TransientError as error:
                # Proxies cut long requests all the time. Only a watch that cannot be opened is an outage.
                if isinstance(error, Expired):
                    raise
            self._closed.wait(_RETRY.first)

    def _take_in(self, kind: str, subject: Object) -> str:
        if kind == "ERROR":
            raise error_for(subject.get("code", 500), subject)
        if kind != "BOOKMARK":
            self._store(replace(read_pod(subject), is_gone=kind == "DELETED"))
        return str(subject["metadata"]["resourceVersion"])

    def _store(self, pod: Pod) -> None:
        with self._lock:
            known = self._pods.get(pod.job_id)
            # A job's first pod is the one that counts.
            if known == pod or (known and known.uid != pod.uid) or not self._is_live(pod.job_id):
                return
            self._pods[pod.job_id] = pod
        self._context.wake()

    def _is_live(self, job_id: str) -> bool:
        try:
            return not self._context.job(job_id).state.is_final
        except KeyError:
            return False


def _events(chunks: Iterable[bytes]) -> Iterator[Object]:
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from map(json.loads, lines)
