"""Decide whether a solution's final answer is the reference."""

import re
from collections.abc import Sequence
from string import ascii_uppercase as LETTERS
from typing import Any

from trl_search.answers.extract import Statement, find_statement, sentences
from trl_search.answers.notation import normalize, spell_in_digits
from trl_search.answers.prose import is_prose, stated_value
from trl_search.answers.quantity import read_quantity, same_quantity
from trl_search.answers.reference import MAX_ANSWER_LENGTH, NO, YES, Reference, read_reference
from trl_search.answers.symbolic import same_expression

_LETTER = r"(?<![a-zA-Z\d'])[A-J](?![a-zA-Z\d'])"
_PICK = re.compile(
    r"(?:(?i:option|choice|letter)|选项|选)? ?"
    r"(?:[(\[] ?([A-Ja-j]) ?[)\]]|([A-Ja-j])(?:$|[.):,]|(?= [-(]| (?:because|since|as|is)\b| ?[\u4e00-\u9fff])))"
)
_CONCLUSION = re.compile(r"\b(?:is|are|be|it's|choose|pick|select)\b:?|[是为选]", re.IGNORECASE)
_DOUBT = re.compile(r"\b(?:not|no|never|neither|either|or|maybe|perhaps|if|whether)\b|n't|[?不或吗]", re.IGNORECASE)
_ANSWER_WORD = re.compile(rf"({'|'.join(sorted(YES | NO, key=len, reverse=True))})(?:$|[,.!;:]| [-(]| because)")


def check_answer(completion: str, answer: Any, *, question: str = "", choices: Sequence[str] = ()) -> bool:
    r"""Whether the final answer of `completion` is `answer`.

    Args:
        completion (`str`):
            A solution. Its answer is in `\boxed{}` or `<answer>` tags, after "the answer is", `####` or "答案是", or
            else in its last sentence. Unfinished thinking and a choice of several answers are wrong.
        answer (`str` or number):
            The reference: a bare answer, or a worked solution that ends in one.
        question (`str`, *optional*):
            The problem. It tells the numbers that a last sentence repeats from the one that it concludes.
        choices (`list[str]`, *optional*):
            The options of a multiple-choice problem, so that an option's text counts as its letter.

    Raises:
        `ValueError`: If the reference is empty, a placeholder, or text with no final answer.
    """
    reference = read_reference(answer)
    given = final_answer(completion, reference, question, choices)
    if given is None:
        return False
    if reference.kind == "math":
        return _same_math(given, reference.normal, question)
    if reference.kind == "words":
        return given == _plain(reference.normal) or _same_quantity(spell_in_digits(reference.normal), given)
    return given == reference.normal


def final_answer(completion: str, reference: Reference, question: str = "", choices: Sequence[str] = ()) -> str | None:
    """The answer that a solution gives, read as the kind of thing that the reference is."""
    statement = find_statement(completion)
    if statement is None or not statement.text or statement.marked and len(statement.text) > MAX_ANSWER_LENGTH:
        return None
    if reference.kind == "math":
        return _value(statement, question)
    if reference.kind == "choice":
        return _letter(statement, choices)
    return _yes_or_no(statement) if reference.kind == "yes_no" else _words(statement, _plain(reference.normal))


def _conclusion(statement: Statement) -> str:
    if statement.marked:
        return normalize(statement.text)
    return normalize((sentences(statement.text[-MAX_ANSWER_LENGTH:]) or [""])[-1])


def _value(statement: Statement, question: str) -> str | None:
    text = _conclusion(statement)
    if not statement.marked and not re.search(r"[\d\\]|\b(?:not|cannot|no|but|however)\b|n't|不", text, re.IGNORECASE):
        # A closing courtesy, such as "I hope this helps".
        text = normalize(" ".join(sentences(statement.text[-MAX_ANSWER_LENGTH:])[-2:-1])) or text
    if read_quantity(digits := spell_in_digits(text)):
        return digits
    return stated_value(text, question, statement.marked) if is_prose(text) else text


def _same_quantity(given: str, reference: str) -> bool:
    first, second = read_quantity(given), read_quantity(reference)
    return bool(first and second and same_quantity(first, second))


def _same_math(given: str, reference: str, question: str) -> bool:
    if given == reference:
        return True
    expected = read_quantity(reference)
    if expected and given.count("=") and "," not in given.rpartition("=")[0]:
        given = given.rpartition("=")[2].strip()
    if expected and (quantity := read_quantity(given)):
        return same_quantity(quantity, expected, question)
    return same_expression(_without_unit(given), _without_unit(reference))


def _without_unit(text: str) -> str:
    if (quantity := read_quantity(text)) and not quantity.scale and "," not in text and not quantity.places:
        return str(quantity.value)
    return text.removesuffix("°").replace("°", r"^\circ").replace("%", r"\%")


def _letter(statement: Statement, choices: Sequence[str]) -> str | None:
    text = _conclusion(statement)
    options = [_plain(normalize(choice)) for choice in choices]
    candidates = [text]
    if not statement.marked:
        verbs = [verb for verb in _CONCLUSION.finditer(text) if not _DOUBT.search(text[: verb.start()])]
        candidates += [text[verb.end() :].strip() for verb in verbs]
    for candidate in candidates:
        if pick := _PICK.match(candidate):
            letter, rest = (pick[1] or pick[2]).upper(), candidate[pick.end() :]
            rest = re.split(r"\b(?:because|since|while|whereas)\b|因为", rest)[0]
            another = re.search(
                rf"(?:^|\b(?:or|and|maybe|perhaps)|[,/或者和])[ ,(]*(?!A [a-z]|I [a-z]){_LETTER}", rest
            )
            denied = re.match(r"\W*(?:is (?:not|wrong|incorrect)|isn't|不对|不正确|错)", rest)
            named = [LETTERS[index] for index, option in enumerate(options) if option == _plain(rest)]
            return None if another or denied or (named and letter not in named) else letter
        if options.count(_plain(candidate)) == 1:
            return LETTERS[options.index(_plain(candidate))]
    return None


def _yes_or_no(statement: Statement) -> str | None:
    """Unmarked, a solution may open or close with its answer, but not with both answers."""
    parts = [statement.text] if statement.marked else sentences(statement.text)
    said = set()
    for part in parts[:1] + parts[-1:]:
        text = re.sub(r"^(?:so|therefore|thus|hence|所以|因此),? ?", "", normalize(part).lower())
        if word := _ANSWER_WORD.match(text):
            if re.match(r"\W*(?:(?:or|and|maybe|perhaps)\W+)*(?:yes|no|true|false)\W*$", text[word.end(1) :]):
                return None
            said.add("yes" if word[1] in YES else "no")
    return said.pop() if len(said) == 1 else None


def _words(statement: Statement, expected: str) -> str | None:
    """The answer's words; of "The shape is a triangle", those after the verb."""
    text = _conclusion(statement)
    verbs = list(_CONCLUSION.finditer(text))
    if _plain(text) == expected or not verbs:
        return _plain(text)
    return None if _DOUBT.search(text[: verbs[-1].start()]) else _plain(text[verbs[-1].end() :])


def _plain(text: str) -> str:
    """Without letter case, a leading article or punctuation. Signs and decimal points are not punctuation."""
    words = re.findall(r"(?:(?<!\w)-)?\d+(?:\.\d+)?|[^\W\d]+|[+*/^<>=#]", text.casefold())
    return " ".join(words[1:] if len(words) > 1 and words[0] in ("a", "an", "the") else words)
