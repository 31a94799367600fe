"""GET /jobs/{id}/output: a job's output piece by piece, for clients that follow it."""

import codecs
import re
import threading
from concurrent.futures import Future

from pydantic import BaseModel, Field

from job_controller.core.controller import Controller
from job_controller.core.jobs import Job
from job_controller.core.logs import LogPart, read_part
from job_controller.errors import ControllerError, TransientError

PIECE = 1024 * 1024
DEADLINE = 10.0
MOST_AT_ONCE = 8
"""So that followers of a slow backend leave the server threads for polls."""


class OutputPiece(BaseModel):
    text: str = Field(description="Up to 1 MiB. Bytes that are not UTF-8 are replaced.")
    next_offset: int = Field(description="The `offset` to ask with next.")
    ended: bool = Field(description="The job has ended, and this is the last of its output.")


class OutputReader:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._places = threading.Semaphore(MOST_AT_ONCE)

    def piece(self, job: Job, offset_text: str) -> OutputPiece:
        if not re.fullmatch(r"[0-9]{1,13}", offset_text):
            raise ControllerError("offset must be a number of bytes. Send 0, then each answer's next_offset.")
        offset = int(offset_text)
        data, size = self._part(job, offset)
        if 0 < size < offset:  # the log has started over, with another try
            offset = 0
            data, size = self._part(job, offset)
        ended = job.state.is_final and offset + len(data) >= size
        # A character that is cut in two is left for the next piece.
        text, used = codecs.utf_8_decode(data, "replace", ended)
        return OutputPiece(text=text, next_offset=offset + used, ended=ended)

    def _part(self, job: Job, offset: int) -> LogPart:
        if job.state.is_final:
            return read_part(self._controller.home.log_path(job.id), offset, PIECE)
        result: Future[LogPart] = Future()

        def read() -> None:
            try:
                result.set_result(self._controller.backend(job.spec.backend).read_log(job, offset, PIECE))
            except Exception as error:
                result.set_exception(error)
            finally:
                self._places.release()

        if not self._places.acquire(blocking=False):
            raise TransientError("Too many clients are reading output just now. Ask again.")
        threading.Thread(target=read, name="live output", daemon=True).start()
        try:
            return result.result(DEADLINE)
        except (ControllerError, OSError) as error:
            cause = str(error) or "The backend is slow to answer."
            raise TransientError(f"The output cannot be read just now. {cause} Ask again.") from error
