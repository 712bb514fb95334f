"""Which columns hold a problem's images."""

import re
from typing import Any

from trl_search.problems.images import is_image
from trl_search.problems.layout.survey import Survey
from trl_search.problems.names import cell, fold, may_hold_the_solution

_IMAGE = re.compile(
    r"(?:question|problem|input)?(?:image|img|picture|photo|figure|diagram)s?(?:paths?|file|name|url)*(\d*)"
    r"|.*filenames?"
)


def find_image_columns(
    survey: Survey, features: Any, given: str | None, problem: str | None
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The usual columns, of which a row uses one, and further ones, such as `image_1` to `image_7`."""
    if given:
        return (survey.require("image_column", given),), ()
    # MathVista's `image` is a path on its makers' disk.
    usual = survey.filled(["decoded_image", "images", "image"], "image_column")
    further = {}
    for name, leaf in survey.beside(problem).items():
        match = _IMAGE.fullmatch(fold(leaf))
        number = int(match[1]) if match and match[1] else None
        # Beside a usual column, one such as `image_url` or `thumbnail` has the same picture again.
        if name in usual or may_hold_the_solution(leaf) or usual and number is None:
            continue
        if "Image(" in repr(cell(features or {}, name)) or match and any(map(is_image, survey.values(name))):
            further[name] = number or 0
    readable = [name for name in further if "url" not in fold(name)] or further
    return tuple(usual), tuple(sorted(readable, key=further.__getitem__))
