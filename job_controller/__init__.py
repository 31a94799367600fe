"""Run the steps of REANA workflows on pluggable compute backends. See docs/guides/python.md."""

from typing import TYPE_CHECKING

from job_controller.errors import ControllerError

if TYPE_CHECKING:
    from job_controller.session import Session, Step, StepFailed

__all__ = ["ControllerError", "Session", "Step", "StepFailed"]


if not TYPE_CHECKING:  # a type checker would take any misspelt name for one of these

    def __getattr__(name: str) -> object:
        # Imported at first use, since every command imports this package.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from job_controller import session

        return getattr(session, name)
