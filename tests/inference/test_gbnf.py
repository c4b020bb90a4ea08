import pytest

from flora_assets.inference.providers.llamacpp import gbnf


@pytest.mark.parametrize(
    ("regex", "rules"),
    [
        ("", ['""']),
        ("a|(?:b|)(?P<n>.)", [r'"a" | ("b" | "") ([^\n])']),
        (r"\[é\n\x41{}", [r'"\x5B" "\U000000E9" "\x0A" "A" "\x7B" "\x7D"']),
        (r"\d[^\s.][]a-c\]-][\^|(]", [r"[0-9] [^ \t\n\r\x2E] [\x5Da-c\x5D\x2D] [\x5E\x7C\x28]"]),
        ("(ab+)?", ["part2{0,1}", '"b"', '("a" part1{1,})']),
        ("a{2}b{,5000}c{0}", ['part1{2,2} part2{0,1999} ""', '"a"', '"b"', '"c"']),
    ],
)
def test_a_regex_becomes_rules(regex, rules):
    assert [line.split(" ::= ")[1] for line in gbnf(regex).splitlines()] == rules


@pytest.mark.parametrize("regex", ["^a", "a$", "a+?", "(?=a)", "(?i)a", r"(a)\1", r"\S", "a{2000}"])
def test_there_is_no_grammar_for_what_gbnf_lacks(regex):
    assert gbnf(regex) is None
