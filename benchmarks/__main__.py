"""`make bench`, or `make bench ARGS='cpu cores'` for some of it."""

import os
import sys
from contextlib import chdir
from tempfile import TemporaryDirectory

from benchmarks import (
    closed_loop,
    curation,
    examples,
    fleet,
    footage,
    grammars,
    growth,
    labeling,
    lake,
    model_work,
    review,
    soak,
)

ON_FOOTAGE = [
    labeling.cpu,
    labeling.floor,
    labeling.scan,
    labeling.clean,
    labeling.server,
    labeling.cores,
    labeling.scale,
    labeling.memory,
    review.playback,
    model_work.idle,
    examples.steps,
    examples.embedding,
]
OTHERS = [
    model_work.tokens,
    grammars.grammars,
    lake.startup,
    lake.finding,
    lake.watching,
    lake.lists,
    review.browsing,
    curation.curation,
    examples.outcomes,
    examples.search,
    closed_loop.closed_loop,
    growth.trickle,
    growth.growth,
    fleet.writers,
    soak.soak,
]

if __name__ == "__main__":
    parts = {part.__name__: part for part in (*OTHERS, *ON_FOOTAGE)}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"There is no {min(unknown)}, only {', '.join(parts)}.")
    os.environ["NO_PROXY"] = "127.0.0.1"
    with TemporaryDirectory(prefix="flora-bench-") as scratch, chdir(scratch):
        for name in sys.argv[1:] or parts:
            if parts[name] in ON_FOOTAGE and not footage.DATA.is_dir():
                print(f"Skipping {name}: there is no footage in {footage.DATA}.")
            else:
                parts[name]()
