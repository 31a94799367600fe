"""`login`."""

from job_controller.backend import BackendSettings
from job_controller.set_up import Login
from job_controller_batch.link.standing_login import StandingLogin
from job_controller_batch.link.target import Target
from job_controller_batch.settings import BatchSettings

_NO_LOGIN = "With `transport: local` there is no login: commands run on this machine."


class BatchLogin(Login):
    @classmethod
    def log_in(cls, settings: BackendSettings) -> str:
        assert isinstance(settings, BatchSettings)
        if settings.transport == "local":
            return _NO_LOGIN
        if settings.mytoken:
            return "With `mytoken` there is nothing to answer: each command logs in by itself."
        is_new = StandingLogin(Target.of(settings)).open()
        state = "Logged in" if is_new else "Already logged in"
        return (
            f"{state} to {settings.machine}. All commands use this login until `job-controller login --end`."
        )

    @classmethod
    def log_out(cls, settings: BackendSettings) -> str:
        assert isinstance(settings, BatchSettings)
        if settings.transport == "local":
            return _NO_LOGIN
        was_open = StandingLogin(Target.of(settings)).end()
        return f"{'Ended the' if was_open else 'There is no'} login to {settings.machine}."
