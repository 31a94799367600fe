"""Commands that do what ordinary programs do with their output and their children."""

REOPENING = "echo one; echo two > /dev/stderr; echo three | tee /dev/stderr; echo four > /dev/stdout"
REOPENING_LOG = "one\ntwo\nthree\nthree\nfour\n"


def stragglers(word):
    """Leaves writers that have `word` in their command lines, and goes on once each has written NAME.pid."""
    writer = (
        f"""bash -c 'trap "" TERM HUP; echo $$ > $1.pid; while :; do echo >> $1; sleep 0.1; done' {word}"""
    )
    return f"""{writer} plain &
        timeout 100 {writer} timed &
        setsid {writer} session &
        set -m; {writer} group & disown; set +m
        (setsid env -i PATH="$PATH" bash -c '"$@" &' - {writer} daemon <&- >/dev/null 2>&1 &)
        for name in plain timed session group daemon; do until [ -s $name.pid ]; do sleep 0.05; done; done"""
