import json
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from pibmo_relay.install.json_text import parse, rewrite

WORDS = st.sampled_from(["a", "b", "//", '/* "', "é\\", ",}"])
VALUES = st.recursive(
    st.none() | st.integers(2, 4) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)
OBJECTS = st.dictionaries(WORDS, VALUES, max_size=3)
GAPS = st.sampled_from(["", " ", "\n  ", ' // note{} "x", ]\n', "/* note{}\n // */"])


@settings(max_examples=300)
@given(OBJECTS, OBJECTS, st.data())
def test_any_change_gives_the_new_value_and_keeps_every_comment(old, new, data):
    tokens = re.findall(r'"(?:[^"\\]|\\.)*"|\w+|\S', json.dumps(old))
    text = "".join(data.draw(GAPS).format(n) + token for n, token in enumerate([*tokens, ""]))
    assert parse(text, comments=True) == old

    changed = rewrite(text, new)

    assert parse(changed, comments=True) == new
    assert re.findall(r"note\d+", changed) == re.findall(r"note\d+", text)


def test_adding_and_taking_out_again_restores_the_text():
    text = '// Top.\n{\n\t"a": [1, 2], // Two.\n\t"b": {\n\t\t"c": 1 // Last.\n\t}\n\t// End.\n}\n'
    value = parse(text, comments=True)
    grown = rewrite(text, value | {"b": {"c": 1, "d": [3]}, "e": 4})
    assert '\t\t"c": 1, // Last.\n\t\t"d": [\n\t\t\t3\n\t\t]\n\t},\n\t// End.\n\t"e": 4\n}' in grown
    assert rewrite(grown, value) == text
