"""Classes by name, built in or from other packages. Each is imported when it is first used."""

from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeVar

from flora_assets.errors import FloraError

Plugin = TypeVar("Plugin", bound=type[Any])

# Each call reads the metadata of every installed package, so the registries share one.
_all_entry_points = cache(entry_points)


class Registry(Mapping[str, Plugin]):
    """Classes by name: the built-in ones first, then those of an entry-point group."""

    def __init__(self, group: str, built_in: Mapping[str, str]) -> None:
        self.group, self.built_in = group, built_in
        self._loaded: dict[str, Plugin] = {}

    def register(self, plugin: Plugin) -> Plugin:
        """Add a class for this process only. Works as a decorator, for example in a notebook."""
        if plugin.name in self._entry_points:
            raise FloraError(f"{self.group} already has {plugin.name}: choose another name.")
        self._loaded[plugin.name] = plugin
        return plugin

    def unregister(self, name: str) -> None:
        """Remove a class that `register` added."""
        del self._loaded[name]

    def plugins_first(self) -> list[Plugin]:
        """Return every class, with other packages' first, since they are the more specific."""
        return [self[name] for name in sorted(self, key=lambda name: name in self.built_in)]

    def __getitem__(self, name: str) -> Plugin:
        if name not in self._loaded:
            self._loaded[name] = self._load(self._entry_points[name])
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entry_points or name in self._loaded

    def __iter__(self) -> Iterator[str]:
        return iter({**self._entry_points, **self._loaded})

    def __len__(self) -> int:
        return len({*self._entry_points, *self._loaded})

    @cached_property
    def _entry_points(self) -> dict[str, EntryPoint]:
        found = {name: EntryPoint(name, path, self.group) for name, path in self.built_in.items()}
        installed = _all_entry_points().select(group=self.group)
        for point in sorted(installed, key=lambda point: point.name):
            if (first := found.setdefault(point.name, point)) is not point:
                raise FloraError(
                    f"{first.value} and {point.value} are both named {point.name} in "
                    f"{self.group}. Rename or uninstall one."
                )
        return found

    def _load(self, point: EntryPoint) -> Plugin:
        where = f"the entry point {point.name} = {point.value} in {self.group}"
        try:
            plugin: Plugin = point.load()
        except Exception as error:  # Another package's module may raise anything.
            raise FloraError(f"Cannot load {where}: {error!r}. Fix or uninstall it.") from error
        if getattr(plugin, "name", None) != point.name:
            raise FloraError(f'Cannot use {where}: its class needs name = "{point.name}".')
        return plugin
