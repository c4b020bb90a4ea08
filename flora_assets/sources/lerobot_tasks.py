"""An episode's task, which a LeRobot dataset states twice: in its list, and in its rows."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from flora_assets.core.storage import File
from flora_assets.core.text import ranges
from flora_assets.sources.episode import clean_task
from flora_assets.sources.lerobot_rows import read_task_rows


class StatedTasks(NamedTuple):
    """What a dataset says that one episode's task is."""

    listed: Any
    """The `tasks` of its entry in meta/episodes: a list, a text or None."""
    stored: list[int | str]
    """The task indices, or texts, in its rows."""

    @property
    def listed_texts(self) -> list[str | None]:
        """The listed tasks, with None for a placeholder."""
        tasks = [self.listed] if isinstance(self.listed, str) else self.listed or []
        return [clean_task(task) for task in tasks]


@dataclass
class TaskCheck:
    """What was found where the two statements disagree."""

    doubts: dict[int, str] = field(default_factory=dict)
    """By episode, why its task cannot be told."""
    notes: list[str] = field(default_factory=list)


class TaskTable:
    """The texts in meta/tasks. After a careless merge, one index may have several."""

    def __init__(self, file: File | None) -> None:
        self._texts: dict[int, set[str | None]] = defaultdict(set)
        for index, text in read_task_rows(file):
            if text is not None:
                self._texts[index].add(clean_task(text))

    def task(self, stated: StatedTasks) -> str | None:
        """Return the task stored with the frames, which trainers read, else the list's."""
        return "; ".join(filter(None, self._in_rows(stated) or stated.listed_texts[:1])) or None

    def check(self, episodes: Mapping[int, StatedTasks], *, is_annotated: bool) -> TaskCheck:
        """Compare each episode's rows with its entry in the list.

        If the rows' tasks are an annotation, the list has other ones, so they are not compared.
        """
        check, settled = TaskCheck(), []
        for episode, stated in episodes.items():
            for index in (t for t in stated.stored if isinstance(t, int)):
                if len(self._candidates(index, stated)) > 1:
                    cause = f"meta/tasks has several tasks with the task_index {index}"
                    check.doubts[episode] = f"its task cannot be told: {cause}"
                elif len(self._texts[index]) > 1:
                    settled.append(episode)
        if settled:
            check.notes.append(
                "meta/tasks has several tasks with one task_index; using the one that "
                f"meta/episodes names for episode {ranges(list(map(str, dict.fromkeys(settled))))}"
            )
        if not is_annotated:
            self._compare(episodes, check)
        return check

    def _compare(self, episodes: Mapping[int, StatedTasks], check: TaskCheck) -> None:
        in_rows = {n: set(filter(None, self._in_rows(each))) for n, each in episodes.items()}
        in_list = {n: frozenset(filter(None, each.listed_texts)) for n, each in episodes.items()}
        known = {text for texts in self._texts.values() for text in texts}
        if len(set(in_list.values())) == 1 and known.isdisjoint(next(iter(in_list.values()))):
            return  # The list gives all episodes one heading, such as "woodworking".
        unused, differing = known.difference(*in_rows.values()), []
        all_listed = {text for listed in in_list.values() for text in listed}
        for episode, listed in in_list.items():
            if listed and (stored := in_rows[episode]) and stored.isdisjoint(listed):
                # After a merge that did not renumber task_index, rows have other episodes' tasks.
                if listed <= unused and stored <= all_listed:
                    check.doubts[episode] = (
                        f"its task cannot be told: meta/episodes says {min(listed)[:80]!r}, "
                        f"but the task_index of its rows means {min(stored)[:80]!r}"
                    )
                elif episode not in check.doubts:
                    differing.append(str(episode))
        if differing:
            check.notes.append(
                f"meta/episodes and the rows give different tasks for episode {ranges(differing)}; "
                "using the rows'"
            )

    def _in_rows(self, stated: StatedTasks) -> list[str | None]:
        texts = list[str | None]()
        for task in stated.stored:
            if isinstance(task, int):
                texts += self._candidates(task, stated)
            elif task is not None:
                texts.append(clean_task(task))
        return texts

    def _candidates(self, index: int, stated: StatedTasks) -> list[str | None]:
        """Return the texts that an index may mean. Among several, the list's task decides."""
        texts = self._texts[index]
        return sorted(texts.intersection(stated.listed_texts) or texts, key=str)
