"""Contact sheets: grids of thumbnails, with a timestamp above each thumbnail."""

import io
import math
from collections.abc import Iterator, Sequence

from PIL import Image, ImageDraw, ImageFont

from flora_assets.video.clock import SECOND
from flora_assets.video.frame_plan import THUMBNAIL_GAP, TIMESTAMP_HEIGHT, sheet_size


def contact_sheets(jpegs: Sequence[bytes], times: Sequence[int], size: int) -> Iterator[bytes]:
    """Yield JPEG contact sheets with up to `size` thumbnails each."""
    columns, font = math.ceil(math.sqrt(size)), ImageFont.load_default(TIMESTAMP_HEIGHT - 6)
    for first in range(0, len(jpegs), size):
        thumbnails = [Image.open(io.BytesIO(jpeg)) for jpeg in jpegs[first : first + size]]
        width, height = thumbnails[0].width + THUMBNAIL_GAP, thumbnails[0].height + TIMESTAMP_HEIGHT
        sheet = Image.new("RGB", sheet_size(thumbnails[0].size, size, len(thumbnails)))
        for index, (thumbnail, time) in enumerate(zip(thumbnails, times[first:], strict=False)):
            x, y = index % columns * width, index // columns * height
            timestamp = f"{round(time / SECOND, 2)} s"
            ImageDraw.Draw(sheet).text((x + 2, y + 3), timestamp, "white", font)
            sheet.paste(thumbnail, (x, y + TIMESTAMP_HEIGHT))
        sheet.save(encoded := io.BytesIO(), "JPEG", quality=90)
        yield encoded.getvalue()
