from contextlib import contextmanager

import numpy as np

from flora_assets import extend as flora


class Npy(flora.SourceFormat):
    """Each .npy file is an episode: an array of RGB frames."""

    name = "npy"
    reader = "npy"

    def detect(self, listing):
        return listing.has_suffix(".npy")

    def list_episodes(self, listing):
        fps = listing.frame_rate(None, 10)
        for path, file in listing.with_suffix(".npy").items():
            track = flora.Track("main", file.uri, file.fingerprint, reader=self.reader, fps=fps)
            yield flora.SourceEpisode(str(path.with_suffix("")), (track,))

    @contextmanager
    def open_camera(self, track):
        try:
            frames = np.load(track.uri, mmap_mode="r")
        except (ValueError, EOFError) as error:
            raise flora.EpisodeError("unreadable", f"{track.uri}: {error}") from error
        times = flora.steady_times(len(frames), track.fps)
        yield flora.Stills(track.uri, times, lambda indices: (frames[i] for i in indices))
