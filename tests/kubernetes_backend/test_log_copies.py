from unittest import mock

from lab.waiting import wait_until

from job_controller_kubernetes.log_copies import LogCopies


def test_a_log_is_still_followed_after_an_unexpected_exception(tmp_path, caplog):
    faults, log = [RuntimeError("a surprise")], tmp_path / "log"

    def stream(*_, **__):
        if faults:
            raise faults.pop()
        return [b"2026-01-01T00:00:00.000000000Z output\n"]

    copies = LogCopies(mock.Mock(stream=stream), lambda _: log, tmp_path)
    try:
        copies.follow("job", "pod")
        wait_until(lambda: log.exists() and log.read_bytes() == b"output\n", "the output", 30)
    finally:
        copies.close()
    assert "a surprise" in caplog.text
