from dataclasses import astuple
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flora_assets.config.taxonomy import Taxonomy, read_taxonomy
from flora_assets.curation.skills import SkillReader
from flora_assets.errors import UsageError

READER = SkillReader(Taxonomy())


@pytest.mark.parametrize(
    ("caption", "skill", "thing", "hand"),
    [
        ("Place the blue mug on the tray with your right hand.", "place", "mug", "right"),
        ("With your left gripper, pick up the red cubes.", "pick", "block", "left"),
        ("Use both hands to fold the towel in half.", "fold", "towel", "both"),
        ("The robot is picking up a piece of bread", "pick", "bread", None),
        ("Left arm grabs the knives from the right drawer", "pick", "knife", "left"),
        ("Carefully put the scissors down.", "place", "scissors", None),
        ("Hand the bottle from your left hand to your right hand.", "handover", "bottle", "both"),
        ("Hand over the box.", "handover", "box", None),
        ("Turn the stove off with your right hand.", "switch", "stove", "right"),
        ("Turn the lamp on.", "switch", "lamp", None),
        ("Turn the knob on the stove.", "rotate", "knob", None),
        ("Pull the top drawer open.", "open", "drawer", None),
        ("Pull the drawer and open the jar.", "pull", "drawer", None),
        ("Take the batteries out of the boxes.", "remove", "battery", None),
        ("Took the left cup.", "pick", "cup", None),
        ("CLOSING THE REFRIGERATOR", "close", "fridge", None),
        ("Apply glue to the board.", "spread", "glue", None),
        ("Wiped down the cutting board.", "wipe", "cutting board", None),
        ("Let go of the glass.", "release", "glass", None),
        ("Retract your left arm.", "retract", None, "left"),
        ("unscrew wooden assembly", "unscrew", "assembly", None),
        ("pick up a screw driver", "pick", "screwdriver", None),
        ("Juggle the balls with your left and right hands.", "unmapped", "ball", "both"),
    ],
)
def test_captions_as_people_and_models_phrase_them(caption, skill, thing, hand):
    assert astuple(READER.read(caption))[1:] == (skill, thing, hand)


def test_every_shipped_phrase_reads_as_its_skill():
    for skill, phrases in Taxonomy().layers()[0].skills.items():
        for phrase in phrases:
            caption = phrase.replace("...", "the cup") if "..." in phrase else f"{phrase} the cup"
            assert astuple(READER.read(caption))[1:3] == (skill, "cup"), caption


@given(st.text(max_size=40))
def test_any_text_has_a_skill(text):
    assert READER.read(text).skill


def test_a_taxonomy_adds_to_the_shipped_one_or_replaces_it():
    Path("own.toml").write_text('[Skills]\nPlay = ["Juggle", "toss"]\n[objects]\ncup = "mug"')
    reader = SkillReader(read_taxonomy("own.toml"))
    assert [reader.read(f"{verb} it").skill for verb in ("juggles", "toss", "lift")] == [
        "play",
        "play",
        "lift",
    ]
    assert reader.read("Lift the mugs").object == "cup"
    assert SkillReader(Taxonomy(extends=False)).read("Lift it").skill == "unmapped"
    Path("own.toml").write_text('[skills]\na = "toss"\nb = "toss"')
    with pytest.raises(UsageError, match="'toss' is under both a and b"):
        read_taxonomy("own.toml")
