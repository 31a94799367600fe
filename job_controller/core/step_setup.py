"""Puts a step's own `setup` in front of its command, in one shell."""

import shlex

_FAIL = (
    "echo \"[job-controller] The step's setup failed with exit code $_setup_status, "
    'so its command did not run." >&2; exit "$_setup_status"'
)
# What a sourced file does is its own affair: many have commands that are expected to fail.
_ON_ERROR = f'_setup_status=$?; [ "${{#BASH_SOURCE[@]}}" -gt "$_setup_depth" ] || {{ {_FAIL}; }}'
# An image may have sh and no bash. There, only the last command's status counts.
_WATCH = f"_setup_depth=${{#BASH_SOURCE[@]}}; trap {shlex.quote(_ON_ERROR)} ERR"


def with_setup(setup: str, command: str) -> str:
    if not setup.strip():
        return command
    return (
        f'[ -z "${{BASH-}}" ] || eval {shlex.quote(_WATCH)}; eval {shlex.quote(setup)}; _setup_status=$?; '
        f'[ "$_setup_status" = 0 ] || {{ {_FAIL}; }}; [ -z "${{BASH-}}" ] || trap - ERR\n{command}'
    )
