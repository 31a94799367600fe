"""`login`."""

from job_controller.backend import BackendSettings
from job_controller.set_up import Login
from job_controller_slurm.remote.openssh import socket_folder
from job_controller_slurm.remote.standing_login import StandingLogin
from job_controller_slurm.remote.target import Target
from job_controller_slurm.settings import SlurmSettings


class SlurmLogin(Login):
    @classmethod
    def log_in(cls, settings: BackendSettings) -> str:
        assert isinstance(settings, SlurmSettings)
        is_new = StandingLogin(Target.of(settings), socket_folder).open()
        state = "Logged in" if is_new else "Already logged in"
        return f"{state} to {settings.host}. All commands use this login until `job-controller login --end`."

    @classmethod
    def log_out(cls, settings: BackendSettings) -> str:
        assert isinstance(settings, SlurmSettings)
        was_open = StandingLogin(Target.of(settings), socket_folder).end()
        return f"{'Ended the' if was_open else 'There is no'} login to {settings.host}."
