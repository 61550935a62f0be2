import json

import pytest

LINE = {"to": "analyst", "subject": "Zoë", "body": "b"}


def lines(*values):
    return "".join(
        f"{v if isinstance(v, str) else json.dumps(v, ensure_ascii=False)}\n" for v in values
    )


def test_a_batch_takes_every_key_and_files_as_people_save_them(team, home):
    full = LINE | {
        "from": "builder",
        "cc": ["lead"],
        "type": "request",
        "priority": "high",
        "key": "k",
    }
    text = lines(LINE, "", full, full, "  ").replace("\n", "\r\n")
    (home / "my batch.jsonl").write_bytes(text.encode("utf-8-sig"))

    sent = team.lead.cli("send", "--batch", "my batch.jsonl", "--json").json

    assert (sent["delivery"], team.mail()) == ("pushed", sorted(sent["ids"][:2]))
    newest = team.analyst.cli("list", "--json").json["messages"][0]
    assert [newest[key] for key in ("from", "cc", "subject", "priority")] == [
        "builder",
        ["lead"],
        "Zoë",
        "high",
    ]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('{"to": ', "not one JSON object"),
        (LINE | {"to": "analsyt"}, "Unknown recipient"),
        (LINE | {"subjet": "s"}, "Did you mean 'subject'"),
        (LINE | {"body": 3}, "'body' must be text"),
        (LINE | {"subject": "a\nb"}, "one line"),
        (LINE | {"body": "x" * (1 << 20) + "x"}, "1 MiB"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_sent(team, bad, cause):
    before = team.lead.head

    ran = team.lead.cli("send", "--batch", "-", input=lines(LINE, "", bad, LINE), expect=1)

    assert "line 3" in ran.stderr
    assert cause in ran.stderr
    assert team.lead.head == before


def test_a_batch_is_split_across_volumes(team):
    team.lead.cli("send", "--batch", "-", input=lines(*[LINE] * 1005))

    folders = [name.rpartition("/")[0] for name in team.files() if name.endswith(".md")]
    assert (folders.count("mail"), folders.count("volumes/0001/mail")) == (1000, 5)
    assert (team.lead.store / ".relay-version").read_text() == "pibmo-relay/3\n"
