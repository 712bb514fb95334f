"""Find where a solution states its final answer. This reads whole solutions, so every pattern takes linear time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from trl_search.answers.notation import normalize
from trl_search.answers.options import split_label
from trl_search.answers.prose import expressions
from trl_search.answers.quantity import read_quantity
from trl_search.answers.thinking import visible_text
from trl_search.answers.values import is_value

MAX_ANSWER_LENGTH = 1000

_BOX = re.compile(r"\\(?:boxed|fbox|framebox)\s*(?:\{|(?<=\s)([^\s${}]+))")
_EMPTY_BOX = re.compile(r"\\boxed\{\s*\}")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_TAG = re.compile(
    r"<(?:answer|\|begin_of_box\|)>((?:(?!<answer>|<\|begin_of_box).)*?)<(?:/answer|\|end_of_box\|)>",
    re.DOTALL | re.IGNORECASE,
)
# A box is only a part of the answer where the mathematics goes on around it.
_GOES_ON_BEFORE = re.compile(
    r"(?:(?<![Ss]tep )[\d})] ?[-+*/×÷]|\\(?:times|cdot|div|pm|sqrt\{|frac\{)|\^\{?|\}\{|\bnot \$?) ?\Z"
)
_GOES_ON_AFTER = re.compile(
    r"(?:\$|\\\))? ?(?:(?:[+/×÷^-]|[*x](?= )|\*(?=\d)|\\times|\\cdot|\\div) ?(?:\\?\$)?[\d({\\]|\\(?:sqrt|pi)"
    r"|,? ?or (?:maybe |perhaps )?\$?\d+\$?(?:\.?$|\.\s))"
)
_WORDS_AFTER = re.compile(r"(?:\$|\\\))? ?([^\W\d_][^\d\n.,;:。，$\\]{0,30}?)[*]{0,2}(?:[.。\n]|\Z)")

_ANSWER_IN_OTHER_LANGUAGES = "ответ|antwort|respuesta|réponse|resposta|risposta|jawaban|答え|정답|คำตอบ|उत्तर|الإجابة"
# A cheap first pass: the phrases are tried only where one of these stands.
_CUE = re.compile(rf"answer|correct |答|正确选项|故选|^a:|####|{_ANSWER_IN_OTHER_LANGUAGES}", re.MULTILINE)
_PHRASE = re.compile(
    rf"""
      \b(?:answers?|correct\ (?:option|choice))
        (?:\ (?:to|for|of)\ [^.:\n]{{1,60}}?)?[*_]{{0,4}}
        (?:,?\ (?:(?:then|therefore|thus),?\ )?(?:is|are|(?:would|will|must|should)\ be)\b[*_]{{0,4}}:?
         | \ ?[:=：]|\ -\ )
    | (?:答案|正确选项)[*]{{0,4}}(?:应该|应当|应|就)?(?:[是为选][:：]?|[:：]) | 答[:：] | 故选[:：]?
    | (?:{_ANSWER_IN_OTHER_LANGUAGES})[*]{{0,4}}\ ?[:：]
    | \#{{4}}(?<!\#{{5}})(?=\ *[-$]*[\d,./]+\ *$)
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_ONLY_ASKS = re.compile(r"\b(?:if|whether|check(?:ing)?|verify(?:ing)?) (?:the|our|my|this) \Z", re.IGNORECASE)
_ON_THE_LAST_LINE = re.compile(r"A:|#{4}(?<!#{5})")
_HEADING = re.compile(r"^[#* ]{0,12}(?:final )?answer[* ]{0,12}$", re.IGNORECASE | re.MULTILINE)
# "The answer is" followed by one of these talks about the answer, and gives none.
_REMARK = re.compile(
    r"\s(?:(?:indeed|now|also|clearly) )?(?:correct|right(?! angle)|helpful|clear|verified|confirmed|consistent"
    r"|rounded|reasonable|expressed|written|put|placed|presented|boxed|enclosed|formatted"
    r"|(?:given|provided|shown|stated) (?:in|as|above)"
    r"|in(?:side)?(?: [a-z $]{0,30}(?:form|format|box|terms)|[ $]{0,6}(?=\.|$))"
    r"|an? (?:single )?(?:integer|number|whole number)(?=\.|$))(?![a-z])"
)

_SENTENCE_END = re.compile(
    r"(?P<display>\$\$.+?\$\$|\\\[(?:(?!(?<!\\)\\\[).)+?\\\])"
    r"|[.!?](?<!\b[MDR][rs].)(?<!\bMrs.)(?<!\b[A-Za-z].)(?<!\\!)(?!(?<=!) [=*/+\\])[*\"')$]*\s+"
    r"|[。！？\n]\s*|\Z",
    re.DOTALL,
)
_CONTENT = re.compile(r"[^\W_]|\\")
_ALTERNATIVE = re.compile(r"\b(?:or|maybe|perhaps|possibly|alternatively)\b|或|也可能", re.IGNORECASE)
_FILLER = re.compile(r"\\[a-z]+|\band\b|和|\b\w\b|[\W\d_]")

Box = tuple[int, int, str]
"""Its start, its end and its content."""


@dataclass(frozen=True)
class Statement:
    """The words that give the answer: inside a box or tag, after a phrase such as "the answer is", or neither."""

    text: str
    marked: bool


def find_statement(solution: str) -> Statement | None:
    """The last marked answer or, with no mark, the whole visible text. `None` if the solution is unfinished."""
    if (text := visible_text(solution)) is None:
        return None
    text = _EMPTY_BOX.sub("", text).strip()  # Small models echo the instruction.
    if "<" in text and (tags := [(*tag.span(), tag[1]) for tag in _TAG.finditer(text)]):
        inner = find_statement(_final_boxes(text, tags))
        return inner and Statement(inner.text, marked=True)
    if (boxes := _boxes(text)) is None:
        return None
    if boxes and _is_part_of_more(text, boxes[-1]):
        text, boxes = _unboxed_from_last_line(text, boxes), []
    phrase = _last_phrase(text[boxes[-1][1] :] if boxes else text)
    if boxes and not (phrase and _changes_mind(phrase, boxes[-1][2])):
        return Statement(_final_boxes(text, boxes) + _unit_after(text, boxes[-1]), marked=True)
    return Statement(phrase or text, marked=bool(phrase))


def sentences(text: str) -> Iterator[str]:
    """Sentences and lines. Displayed mathematics stays whole."""
    start = 0
    for end in _SENTENCE_END.finditer(text):
        if not end["display"] or end[0][:-2].rstrip().endswith("."):
            # A question states nothing, so it keeps its mark.
            stop = end.end() if end["display"] else end.start() + end[0].startswith(("?", "？"))
            if (sentence := text[start:stop].strip()).strip("$."):
                yield " ".join(sentence.split()) if "\n" in sentence else sentence
            start = end.end()


def _last_phrase(text: str) -> str | None:
    """What follows the last phrase such as "the answer is" that anything follows."""
    lowered = text.lower()
    cues = [cue.start() for cue in _CUE.finditer(lowered if len(lowered) == len(text) else text)]
    if not cues or not (last_content := _CONTENT.search(text[::-1])):
        return None
    last_line = text.rfind("\n")
    for at in reversed(cues):
        match = _PHRASE.match(text, at) or at > last_line and _ON_THE_LAST_LINE.match(text, at) or _heading(text, at)
        if not match or match.end() >= len(text) - last_content.start():
            continue
        if not _REMARK.match(text, match.end()) and not _ONLY_ASKS.search(text, max(0, at - 20), at):
            rest = text[match.end() :]
            following = list(islice(filter(_CONTENT.search, sentences(rest)), 2))
            return " ".join(following[: 1 + _goes_on(rest, *following)]).lstrip("*_: ")
    return None


def _heading(text: str, at: int) -> re.Match[str] | None:
    """The line around `at`, if it says only "Answer"."""
    line_start = text.rfind("\n", max(0, at - 20), at) + 1
    return _HEADING.match(text, line_start) if at - line_start < 20 else None


def _goes_on(text: str, first: str, second: str = "") -> bool:
    """Whether the second sentence belongs to the answer: "12. Or maybe 13.", or working and then its result."""
    working = len(first.split()) > 5 and all(re.search(r"\d", sentence) for sentence in (first, second))
    return bool(_ALTERNATIVE.match(second)) or working and second in text.lstrip().partition("\n")[0]


def _changes_mind(phrase: str, boxed: str) -> bool:
    """Whether what follows "the answer is" after a box is another answer, and not the box's own in a sentence."""
    phrase, boxed = normalize(phrase[:MAX_ANSWER_LENGTH]), normalize(boxed[:MAX_ANSWER_LENGTH])
    if split_label(phrase)[0] or is_value(phrase) or phrase.lower() in ("yes", "no", "true", "false"):
        return True
    stated, in_the_box = ({found.value for found in expressions(text)} for text in (phrase, boxed))
    return bool(stated and in_the_box) and not stated & in_the_box


def _boxes(text: str) -> list[Box] | None:
    """Each innermost box. `None` if the last one never closes."""
    boxes = []
    starts = list(_BOX.finditer(text))
    for box, following in zip(starts, [*starts[1:], None], strict=False):
        if box[1]:
            boxes.append((box.start(), box.end(), box[1]))
            continue
        depth = 1
        for brace in _BRACE.finditer(text, box.end(), following.start() if following else len(text)):
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if depth == 0:
                boxes.append((box.start(), brace.end(), text[box.end() : brace.start()].strip()))
                break
        else:
            if following is None:
                return None
    return boxes


def _is_part_of_more(text: str, box: Box) -> bool:
    start, end, _ = box
    return bool(_GOES_ON_BEFORE.search(text, max(0, start - 12), start) or _GOES_ON_AFTER.match(text, end))


def _unit_after(text: str, box: Box) -> str:
    r"""The scale or the measure that ends the sentence of a boxed number, as in "\boxed{5} million"."""
    _, end, content = box
    if not (words := _WORDS_AFTER.match(text, end)) or not re.fullmatch(r"(?:\\\$)?-?[\d.,]+", content):
        return ""
    quantity = read_quantity(normalize(f"1 {words[1]}"))
    return (
        f" {words[1]}" if quantity and (quantity.scale or quantity.unit.measures and not quantity.unit.nouns) else ""
    )


def _unboxed_from_last_line(text: str, boxes: list[Box]) -> str:
    """The text from the line of the last box on, with each box replaced by its content."""
    pieces, at = [], text.rfind("\n", 0, boxes[-1][0]) + 1
    for start, end, content in boxes:
        if start >= at:
            pieces += [text[at:start], content]
            at = end
    return "".join([*pieces, text[at:]])


def _final_boxes(text: str, boxes: list[Box]) -> str:
    """The last box with those listed beside it. A list matches a reference that is the same list, and no other."""
    listed = [boxes[-1][2]]
    for (_, end, content), (start, _, _) in zip(boxes[-2::-1], boxes[::-1], strict=False):
        gap = text[end:start]
        offered = len(gap) <= 40 and _ALTERNATIVE.search(gap)
        if not offered and _FILLER.sub("", gap):
            break
        listed.append(content)
    return ", ".join(dict.fromkeys(reversed(listed)))
