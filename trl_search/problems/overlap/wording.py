"""What is compared of a problem: its sentences without the instructions, its options and its images."""

import hashlib
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

from trl_search.errors import BadProblem
from trl_search.messages import content_text
from trl_search.problems.images import decode_image
from trl_search.problems.overlap.tokens import DIGITS, OPERATOR, SPELLED, plain, tokenize
from trl_search.problems.problem import Problem

MATH = re.compile(f"[{DIGITS}{OPERATOR}{SPELLED}]")
"""Finds the numbers and operations in a string of kinds."""

_SENTENCE = re.compile(r"(?:[^.?!:,\n]+|[.!](?=[0-9a-z])|(?<=\d):(?=\d)|(?<![一-鿿]),(?![一-鿿]))+[.?!:,]*")
_OPTION_LABEL = re.compile(r"(?<![^\s?:;,(一-鿿])\(?([A-J](?=[.):、])|[a-j](?=[.)]\s)).")
_HEADING = re.compile(r"\W*(q|a|question|problem|exercise|answer|solution|options|choices|问题|题目|答)[\s\d]*[:.]")
_ABOUT_ANSWERING = re.compile(
    r"""step.by.step | final\ answer | boxed
    | \b(?: your\ (?:answer|response|reply|reasoning|thinking|solution|work|working|steps|task) | the\ answer
          | (?:following|this|the|each)\ (?:\w+\ ){0,2}(?:problem|question|exercise)s? )\b
    | ^\W*(?:please\ |let[’']s\ )?(?:you\ are\ an?|answer|reply|respond|think|reason|be|do\ not|make\ sure|remember)\b
    | 答案 | 逐步 | 一步一?步 | [解回作]答 | [下这][面列道].{0,5}题 | 你是一 | (?:解题|推理|计算)(?:过程|步骤)""",
    re.VERBOSE,
)
_ORDER = re.compile(r"\W*(please|help|check|show|explain|read|write|give|provide|output|return|solve|express)\b|\W*请")


class Wording(NamedTuple):
    """As much of a problem as is needed to recognise its copies. `Wording(*json.loads(json.dumps(wording)))` works."""

    text: str
    images_key: str = ""
    """A hash of the images' pixels, or empty if there are no images."""

    @classmethod
    def of(cls, problem: Problem, instruction: str = "") -> Wording:
        """`instruction` is the one that was added to the problem when it was read."""
        text = problem.text.removesuffix(instruction)
        if len(problem.messages) > 1 and len(text) < 40 and not re.search(r"\d", text):
            # A follow-up such as "Are you sure?" says nothing without what came before.
            earlier = (content_text(turn["content"]) for turn in problem.messages[:-1] if turn["role"] == "user")
            text = "\n".join([*earlier, text])
        return cls(text, "".join(map(_image_key, problem.images)))


def _image_key(file: bytes) -> str:
    try:
        image = decode_image(file)
    except BadProblem:
        return hashlib.sha256(file).hexdigest()[:16]
    if not image.mode.startswith(("I", "F")):  # These hold more than 8 bits, which converting would lose.
        image = image.convert("RGBA")
    return hashlib.sha256(str(image.size).encode() + image.tobytes()).hexdigest()[:16]


class Sentence(NamedTuple):
    codes: tuple[int, ...]
    kinds: str
    asks: bool
    """Whether it ends in a question mark."""


@dataclass(slots=True)
class Reading:
    """A wording as tokens. It is compact, because a split holds one for every problem."""

    codes: Sequence[int]
    kinds: str
    math: Sequence[int]
    """The codes of the numbers and operations alone."""
    bounds: tuple[int, ...]
    """Where each sentence starts, and where the last one ends."""
    asks: bytes
    """For each sentence, whether it ends in a question mark."""
    options: Sequence[int]
    """The codes of the words in the options, sorted."""
    option_math: Sequence[int]
    images_key: str

    @classmethod
    def of(cls, wording: Wording) -> Reading:
        text, options = _split_options(plain(wording.text))
        codes, kinds = tokenize(options)
        words = array("I", sorted(set(codes))) or ()
        math = tuple(sorted(code for code, kind in zip(codes, kinds, strict=True) if kind in (DIGITS, OPERATOR)))
        return cls._joining(_without_instructions(text), words, math, wording.images_key)

    @classmethod
    def _joining(
        cls, sentences: list[Sentence], options: Sequence[int], option_math: Sequence[int], images_key: str
    ) -> Reading:
        codes = array("I", [*chain.from_iterable(sentence.codes for sentence in sentences)])
        kinds = "".join([sentence.kinds for sentence in sentences])
        math = array("I", [codes[match.start()] for match in MATH.finditer(kinds)])
        bounds = (0, *accumulate([len(sentence.kinds) for sentence in sentences]))
        asks = bytes([sentence.asks for sentence in sentences])
        return cls(codes, kinds, math, bounds, asks, options, option_math, images_key)

    def sentences(self) -> Iterator[Sentence]:
        for (start, end), asks in zip(pairwise(self.bounds), self.asks, strict=True):
            yield Sentence(tuple(self.codes[start:end]), self.kinds[start:end], bool(asks))

    def without(self, is_extra: Callable[[Sentence], bool]) -> Reading:
        """Without such sentences at its start and end, unless nothing would be left."""
        sentences = list(self.sentences())
        needed = [number for number, sentence in enumerate(sentences) if not is_extra(sentence)]
        if not needed or (needed[0], needed[-1]) == (0, len(sentences) - 1):
            return self
        return self._joining(sentences[needed[0] : needed[-1] + 1], self.options, self.option_math, self.images_key)

    def calculation(self) -> Reading:
        """If it asks about a formula, or about numbers in several sentences, those sentences and the ones between."""
        with_numbers = sum(DIGITS in sentence.kinds for sentence in self.sentences())
        if any(self.asks) and with_numbers > (0 if OPERATOR in self.kinds else 1):
            return self.without(lambda sentence: not (sentence.asks or MATH.search(sentence.kinds)))
        return self


def _split_options(text: str) -> tuple[str, str]:
    """The text without its last list of lettered options, and the options without their letters."""
    labels: list[re.Match[str]] = []
    run: list[re.Match[str]] = []
    for label in _OPTION_LABEL.finditer(text):
        if label[1] in "Aa":
            run = [label]
        elif run and ord(label[1]) == ord(run[-1][1]) + 1:
            run.append(label)
            # Within a line, two letters may well be prose: "from A. Then to B."
            if len(run) > 2 or text[label.start() - 1] == "\n":
                labels = run
    if not labels:
        return text, ""
    last, _, rest = text[labels[-1].end() :].partition("\n")
    options = [text[label.end() : following.start()] for label, following in pairwise(labels)]
    return f"{text[: labels[0].start()]}\n{rest}", "\n".join([*options, last])


def _without_instructions(text: str) -> list[Sentence]:
    asks, everything, kept = "?" in text, [], []
    for words in _SENTENCE.findall(text):
        sentence, is_instruction = _read_sentence(words, asks)
        if sentence.codes:
            everything.append(sentence)
            if not is_instruction:
                kept.append(sentence)
    return kept or everything


@lru_cache(maxsize=256)  # An instruction comes again with every problem.
def _read_sentence(words: str, problem_asks: bool) -> tuple[Sentence, bool]:
    sentence = Sentence(*tokenize(words), words.endswith("?"))
    return sentence, _is_instruction(words.lower(), sentence, problem_asks)


def _is_instruction(words: str, sentence: Sentence, problem_asks: bool) -> bool:
    if _HEADING.fullmatch(words):
        return True
    # "Round your answer to 2 places" is an instruction, and "The answer earns 2 points" is not.
    numbers_allowed = 1 if "your " in words or "round" in words else 0
    if sentence.asks or OPERATOR in sentence.kinds or sentence.kinds.count(DIGITS) > numbers_allowed:
        return False
    if problem_asks:
        return bool(_ABOUT_ANSWERING.search(words) or _ORDER.match(words))
    # Where nothing else asks, "Name the largest planet and explain your answer" is the problem itself.
    return (match := _ABOUT_ANSWERING.search(words)) is not None and match.start() < 25
