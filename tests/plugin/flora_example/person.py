from flora_assets import extend as flora


class PersonOptions(flora.PromptOptions):
    frames: int = 8
    """How many frames the model sees."""


class Person(flora.ModelLabel):
    """Asks whether a person is in view."""

    name = "person"
    options_type = PersonOptions
    template = "{{ video }} Is a person visible at any time? Answer yes or no."
    clip_columns = {"has_person": (flora.BOOLEAN, "A person is visible in the episode.")}
    table = flora.label_table("people", "Whether an episode shows a person.", clip_columns)

    def plan(self, recording):
        parts = self.prompt(recording, video=self.whole_episode(recording, self.options.frames))
        request = flora.Request(parts, None, self.options.max_tokens, flora.one_of("yes", "no"))
        return [flora.Question(self.name, 0, recording.clock.duration, request, parse)]


def parse(answer):
    word = answer.text.lower().strip(".")
    if word not in ("yes", "no"):
        raise flora.BadAnswerError("expected yes or no")
    return {"has_person": word == "yes"}
