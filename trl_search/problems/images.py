"""A problem's images: files until the problem starts, and then pixels."""

import base64
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from trl_search.errors import BadProblem, InputError
from trl_search.messages import Messages, parts

MAX_PIXELS = 64_000_000
_PLACEHOLDER = re.compile(r"<image[ _]?(\d*)>")


def read_images(cell: Any, folder: Path) -> list[bytes]:
    """The files behind a cell: paths, bytes, PIL images or `datasets`' dictionaries, singly or in a list."""
    items = cell if isinstance(cell, list | tuple) else [cell]
    return [_read(item, folder) for item in items if item is not None and item != ""]


def is_image(cell: Any) -> bool:
    """Whether a cell holds an image or an image's path, and not a caption or an id."""
    if isinstance(cell, list | tuple):
        return any(map(is_image, cell))
    if isinstance(cell, str | Path):
        return bool(re.search(r"(?i)\.(png|jpe?g|webp|gif|bmp|tiff?)$", str(cell)))
    return "bytes" in cell if isinstance(cell, dict) else isinstance(cell, bytes) or hasattr(cell, "save")


def embed_images(cell: Any) -> Any:
    """An undecoded cell of `datasets` with its files inside, so that it can leave this machine and names no folder."""
    if not isinstance(cell, dict):
        return cell and list(map(embed_images, cell))
    file = cell["bytes"]
    with suppress(BadProblem):
        file = _read(cell, Path())
    return {"bytes": file, "path": cell["path"] and Path(cell["path"]).name}


def _read(item: Any, folder: Path) -> bytes:
    if isinstance(item, dict):
        item = item.get("bytes") or item.get("path")
    if isinstance(item, bytes):
        return item
    try:
        if isinstance(item, str | Path):
            return (folder / item).read_bytes()
        buffer = io.BytesIO()
        item.save(buffer, "PNG" if item.mode != "CMYK" else "TIFF")
        return buffer.getvalue()
    except (OSError, ValueError, AttributeError) as error:
        name = Path(item).name[:80] if isinstance(item, str | Path) else type(item).__name__
        raise BadProblem(f"its image {name!r} cannot be read") from error


def decode_image(file: bytes) -> Any:
    """As `datasets` would decode it, so that searching and training see the same pixels."""
    try:
        from PIL import Image, ImageOps
    except ImportError as error:
        raise InputError("Images need Pillow. Install it with `pip install 'trl[vlm]'`.") from error
    try:
        image = Image.open(io.BytesIO(file))
        if image.width * image.height <= MAX_PIXELS:
            image.load()
            return ImageOps.exif_transpose(image)
    except Image.DecompressionBombError:
        pass
    except (OSError, ValueError, SyntaxError) as error:
        raise BadProblem("its image is broken") from error
    raise BadProblem(f"its image has more than {MAX_PIXELS:,} pixels")


def data_url(file: bytes) -> str:
    from PIL import Image

    return f"data:{Image.open(io.BytesIO(file)).get_format_mimetype()};base64,{base64.b64encode(file).decode()}"


def place_images(messages: Messages, images: Sequence[bytes]) -> tuple[Messages, list[bytes]]:
    """Turn `<image>` and `<image1>` into image parts, and return the images in the order of their parts.

    Images that nothing points to open the first question. Placeholders with no image of their own become words.
    """
    order: list[int] = []

    def place(number: str) -> dict[str, Any]:
        index = int(number) - 1 if number else min(set(range(len(images) + 1)) - set(order))
        if index in order or not 0 <= index < len(images):
            return {"type": "text", "text": f"(image {index + 1})" if index in order else "(see the image)"}
        order.append(index)
        return {"type": "image"}

    placed = []
    for message in messages:
        content = []
        for part in parts(message["content"]):
            pieces = _PLACEHOLDER.split(part["text"]) if part["type"] == "text" else ["", "", ""]
            for position, piece in enumerate(pieces):
                if position % 2 or piece:
                    content.append(place(piece) if position % 2 else {"type": "text", "text": piece})
        placed.append({**message, "content": content})

    unplaced = [index for index in range(len(images)) if index not in order]
    first = next(message for message in placed if message["role"] == "user")
    first["content"][:0] = [{"type": "image"} for _ in unplaced]
    return placed, [images[index] for index in unplaced + order]
