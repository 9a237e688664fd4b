"""A strip of an image, and the way in which numerical code requests the rest of the image."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from rtdic.arrays import Image

Result = TypeVar("Result")

Resumable: TypeAlias = Generator["Rows", Image, Result]
"""A computation that may need a whole image. It does no I/O itself: it yields the strip that is
insufficient, and continues when its caller sends it the whole image."""


@dataclass(eq=False)
class Rows:
    """The consecutive rows `pixels` of an image, of which the first has the row index `top`."""

    pixels: Image
    top: int = 0

    def require_whole_image(self, height: int) -> Resumable[Image]:
        """Replace a strip of fewer than `height` rows with the whole image, and return the whole image."""
        if len(self.pixels) < height:
            self.pixels = yield self
            self.top = 0
        return self.pixels
