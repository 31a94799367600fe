"""Taking up a log again after a break."""

from hypothesis import given
from hypothesis import strategies as st

from job_controller_kubernetes.log_copies import GAP, Position, StampedLines


def stamp(tick):
    return b"2030-01-01T00:00:00.%09dZ" % tick


def read(lines, log, chunk_size):
    return b"".join(lines.feed(log[at : at + chunk_size]) for at in range(0, len(log), chunk_size))


@given(
    texts=st.lists(
        st.binary(max_size=60).map(lambda text: text.replace(b"\n", b"")) | st.just(stamp(1) + b" x")
    ),
    share=st.integers(1, 3),
    cuts=st.lists(st.integers(0, 400), max_size=3),
    chunk_size=st.integers(1, 100),
)
def test_a_log_cut_anywhere_is_copied_exactly(texts, share, cuts, chunk_size):
    log = b"".join(stamp(number // share) + b" " + text + b"\n" for number, text in enumerate(texts))
    copy, position = b"", Position()
    for cut in [*cuts, len(log)]:
        lines = StampedLines(position)
        copy += read(lines, log[:cut], chunk_size)
        position = lines.position
    assert copy == b"".join(text + b"\n" for text in texts)
    assert not lines.complaint


def test_a_rotation_during_a_break_is_marked():
    assert StampedLines(Position(stamp(1), 4)).feed(stamp(9) + b" later\n") == GAP + b"later\n"


def test_the_kubelets_own_words_are_not_output():
    lines = StampedLines(Position())
    assert lines.feed(b"unable to retrieve container logs for containerd://1234") == b""
    assert lines.complaint.startswith("unable to retrieve")
