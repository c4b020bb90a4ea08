from flora_assets import extend as flora


def is_lit(labels, limits):
    rule = flora.between("brightness", 0.05, 1, "an action is too dark to see")
    return flora.Suite(labels.values("brightness"), [rule])


class Brightness(flora.ComputedLabel):
    """Measures how bright the main camera is in the middle of each action."""

    name = "brightness"
    per = "action"
    reads = ("segments",)
    checks = (flora.Check("too_dark", "Every action is lit.", is_lit),)
    clip_columns = {"brightness": (flora.REAL, "From 0 (black) to 1 (white).")}
    table = flora.label_table(
        "brightness",
        "How bright an action is.",
        {"segment_id": (flora.TEXT, "The action."), **clip_columns},
    )

    def compute(self, recording):
        actions = self.actions(recording)
        middles = [(action["start_s"] + action["end_s"]) / 2 for action in actions]
        return [
            {"segment_id": action["segment_id"], "brightness": float(frame.mean()) / 255}
            for action, frame in zip(actions, flora.read_frames(recording, middles), strict=True)
        ]
