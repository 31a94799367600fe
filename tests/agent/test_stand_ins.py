"""Writing where a file was not sent."""

ABSENT = {"absent": [b"f 7 0 ./home", b"f 99999 0 ./large", b"d 0 0 ./ignored"], "absent_cure": "send it"}


def test_overwriting_a_stand_in_is_an_ordinary_write(node):
    expected = {
        "echo x > home; echo y >> home": {"home": b"x\ny\n"},
        "head -c 7 /dev/zero > home": {"home": bytes(7)},
        ": > home; seq 2 > large": {"home": b"", "large": b"1\n2\n"},
        "echo x > new; mv new home": {"home": b"x\n"},
    }
    results = node.run_all(list(expected), **ABSENT)
    assert [(each.receipt.problem, each.written) for each in results] == [("", e) for e in expected.values()]
    assert all(b"home" not in each.receipt.reads.found for each in results)


def test_any_other_opening_fails_the_step(node):
    commands = [
        "echo longer than it was >> home",
        "printf x 1<> home",
        "printf x | dd of=home bs=1 seek=6 conv=notrunc",
        "printf x 1<> large; printf x | dd of=large bs=1 seek=99998 conv=notrunc",
        "exec 3<> home; head -c 1 <&3 > first; echo new > home",
        "exec 3< home; echo new > home",
        "touch home",
        "touch ignored/new; ls ignored",
        "truncate -s 3 home",
        "echo x >> home; mv home moved; echo new > home",
    ]
    for command, result in zip(commands, node.run_all(commands, **ABSENT), strict=True):
        assert "would have read" in result.receipt.problem and result.written == {}, command
