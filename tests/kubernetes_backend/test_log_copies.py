from unittest import mock

import pytest
from lab.waiting import wait_until

from job_controller.errors import TransientError
from job_controller_kubernetes.log_copies import LogCopies


def copies_in(folder, api, **secrets):
    context = mock.Mock(folder=folder, log_path=folder.joinpath, own_secrets=lambda _: secrets)
    return LogCopies(api, context)


def test_a_log_is_still_followed_after_an_unexpected_exception(tmp_path, caplog):
    faults, log = [RuntimeError("a surprise")], tmp_path / "job"

    def stream(*_, **__):
        if faults:
            raise faults.pop()
        return [b"2026-01-01T00:00:00.000000000Z output\n"]

    copies = copies_in(tmp_path, mock.Mock(stream=stream))
    try:
        copies.follow("job", "pod")
        wait_until(lambda: log.exists() and log.read_bytes() == b"output\n", "the output", 30)
    finally:
        copies.close()
    assert "a surprise" in caplog.text


def test_a_secret_stays_hidden_wherever_the_transfer_breaks(tmp_path):
    whole = b"2026-01-01T00:00:00.000000000Z a hush-1\n2026-01-01T00:00:01.000000000Z hush-2 hus"

    def broken(cut):
        yield whole[:cut]
        raise TransientError("cut")

    for cut in range(len(whole)):
        log, api = tmp_path / str(cut), mock.Mock(**{"stream.side_effect": [broken(cut), [whole]]})
        copies = copies_in(tmp_path, api, TOKEN="hush-1\nhush-2")
        with pytest.raises(TransientError):
            copies.update(log.name, "pod")
        assert b"h" not in log.read_bytes()
        copies.update(log.name, "pod")
        assert log.read_bytes() == b"a ***\n*** hus"
