"""Decide whether a solution's final answer is the reference."""

import re
from collections.abc import Sequence
from string import ascii_uppercase as LETTERS
from typing import Any

from trl_search.answers.extract import MAX_ANSWER_LENGTH, Statement, find_statement, sentences
from trl_search.answers.notation import TEXT, normalize, spell_in_digits
from trl_search.answers.options import options_in, several_letters, split_label
from trl_search.answers.prose import stated_value
from trl_search.answers.quantity import read_quantity
from trl_search.answers.reference import NO, YES, Reference, read_reference
from trl_search.answers.values import is_value, same_value

_PICK = re.compile(
    r"(?:(?i:option|choice|letter)|选项|选)?\s?(?:[(\[]\s?([A-Ja-j])\s?[)\]]"
    r"|([A-Ja-j])(?:$|[.):,]|(?=\s[-(]|\s(?:because|since|as|is)\b|\s?[\u4e00-\u9fff])))"
)
_ANOTHER_PICK = re.compile(
    r"(?:^|\b(?:or|and|maybe|perhaps)|[,/或者和])[\s,(]*(?!A [a-z]|I [a-z])(?<![a-zA-Z\d'])[A-J](?![a-zA-Z\d'])"
)
_VERB = re.compile(r"\b(?:is|are|be|it's|choose|pick|select)\b:?|[是为选]", re.IGNORECASE)
_DOUBT = re.compile(r"\b(?:not|no|never|neither|either|or|maybe|perhaps|if|whether)\b|n't|[?不或吗]", re.IGNORECASE)
_MORE_THAN_A_COURTESY = re.compile(r"(?i)[\d\\=不]|\b(?:not|cannot|no|but|however|wait|wrong|incorrect)\b|n't")
_YES_OR_NO = re.compile(rf"({'|'.join(sorted(YES | NO, key=len, reverse=True))})(?:$|[,.!;:]|\s[-(]|\sbecause)")


def check_answer(completion: str, answer: Any, *, question: str = "", choices: Sequence[str] = ()) -> bool:
    r"""Whether the final answer of `completion` is `answer`.

    Args:
        completion (`str`):
            A solution. Its answer is in `\boxed{}` or `<answer>` tags, after "the answer is", `####` or "答案是", or
            else in its last sentence. Unfinished thinking and a choice of several answers are wrong.
        answer (`str` or number):
            The reference: a bare answer, or a worked solution that ends in one.
        question (`str`, *optional*):
            The problem. It may list options, and tells the numbers that a last sentence repeats from its conclusion.
        choices (`list[str]`, *optional*):
            The options of a multiple-choice problem, so that an option's value counts as its letter.

    Raises:
        `ValueError`: If the reference is empty, a placeholder, or text with no final answer.
    """
    reference = read_reference(answer)
    given = _read(completion, reference, question, choices)
    if given is None:
        return False
    if reference.kind == "math":
        return same_value(given, reference.normal, question)
    return _same_words(given, reference.normal) if reference.kind == "words" else given == reference.normal


def final_answer(completion: str, reference: Reference, question: str = "", choices: Sequence[str] = ()) -> str | None:
    """The answer that a solution gives, read as the kind of thing that the reference is."""
    given = _read(completion, reference, question, choices)
    return given and (_plain(given) if reference.kind == "words" else given.replace(TEXT, " "))


def _read(completion: str, reference: Reference, question: str, choices: Sequence[str]) -> str | None:
    if (statement := find_statement(completion)) is None or not (text := _conclusion(statement, reference)):
        return None
    if reference.kind == "choice":
        return _letter(text, statement.marked, _options(reference, question, choices), question)
    if reference.kind == "letters":
        return _letters(text, statement.marked, reference.normal)
    # Where the reference is an option's value, the option's letter stands for it.
    if re.search("(?<![a-zA-Z])[A-Ja-j](?![a-zA-Z])", text) and (options := _options(reference, question, choices)):
        if (letter := _letter(text, statement.marked, options, question)) in options:
            statement, text = Statement(options[letter], marked=True), options[letter]
        elif split_label(text)[0]:
            return None
    if reference.kind == "yes_no":
        return _yes_or_no(statement)
    text = split_label(text)[1]
    return _value(text, statement.marked, question) if reference.kind == "math" else _words(text, reference.normal)


def _conclusion(statement: Statement, reference: Reference) -> str | None:
    """The marked answer or the last sentence, normalized. `None` if it is too long to be an answer."""
    *earlier, text = [statement.text] if statement.marked else ["", *sentences(statement.text)]
    if reference.kind == "math" and earlier and earlier[-1] and not _MORE_THAN_A_COURTESY.search(text):
        text = earlier[-1]  # The last is one like "I hope this helps".
    return normalize(text) if len(text) <= MAX_ANSWER_LENGTH else None


def _options(reference: Reference, question: str, choices: Sequence[str]) -> dict[str, str]:
    """The normalized value of each letter that is known."""
    options = dict(zip(LETTERS, map(normalize, choices) if choices else options_in(question), strict=False))
    return {reference.normal: reference.option} | options if reference.option else options


def _value(text: str, marked: bool, question: str) -> str | None:
    if read_quantity(digits := spell_in_digits(text)):
        return digits
    return text if is_value(text) else stated_value(text, question, marked)


def _after_verbs(text: str) -> list[str]:
    """What follows each of the last few verbs, as in "So I pick B", up to the first doubt."""
    doubt = _DOUBT.search(text)
    verbs = list(_VERB.finditer(text, 0, doubt.start() if doubt else len(text)))
    return [text[verb.end() :].strip() for verb in verbs[-8:]]


def _letter(text: str, marked: bool, options: dict[str, str], question: str) -> str | None:
    """The letter that is picked, or whose value is given. A letter beside another option's value is neither."""
    for candidate in [text] if marked else [text, *_after_verbs(text)]:
        if pick := _PICK.match(candidate):
            letter = (pick[1] or pick[2]).upper()
            rest = re.split(r"\b(?:because|since|while|whereas)\b|因为", candidate[pick.end() :])[0]
            denied = re.match(r"\W*(?:is (?:not|wrong|incorrect)|isn't|不对|不正确|错|or\b)|\s?[+*/^]", rest)
            beside = normalize(rest.lstrip(".:, "))
            named = _letters_of(beside, options, question)
            if named and letter in named:
                return letter
            other_number = read_quantity(beside) and read_quantity(options.get(letter, ""))
            return None if denied or named or other_number or _ANOTHER_PICK.search(rest) else letter
        if len(named := _letters_of(candidate, options, question)) == 1:
            return named[0]
    if not options or is_value(text) or re.search(r"\b[B-H]\b|\bA\b(?! [a-z])", text):
        return None
    named = _letters_of(stated_value(text, question, marked) or "", options, question)
    return named[0] if len(named) == 1 else None


def _letters_of(text: str, options: dict[str, str], question: str) -> list[str]:
    """The options that have this value. One that is spelled the same comes before any that is only equal."""
    if not text:
        return []
    spelled = [letter for letter, option in options.items() if text == option]
    return spelled or [letter for letter, option in options.items() if _same_option(text, option, question)]


def _same_option(text: str, option: str, question: str) -> bool:
    if re.search(r"[\d\\]", option) and is_value(option) and ":" not in option:
        value = spell_in_digits(text)
        return is_value(value) and same_value(value, option, question)
    return _same_words(text, option)


def _letters(text: str, marked: bool, expected: str) -> str | None:
    """Options may be picked in any order, unless the reference's own order shows that it is a ranking."""
    if text.upper() == expected:  # "BAD" may be a word after all.
        return expected
    letters = next(filter(None, map(several_letters, [text] if marked else [text, *_after_verbs(text)])), None)
    ranking = len(expected) > 2 and (list(expected) != sorted(expected) or text == letters)
    return expected if letters and not ranking and sorted(letters) == sorted(expected) else letters


def _yes_or_no(statement: Statement) -> str | None:
    """Unmarked, a solution may open or close with its answer, but not with both answers."""
    parts = [statement.text] if statement.marked else list(sentences(statement.text))
    said = set()
    for part in parts[:1] + parts[-1:]:
        text = re.sub(r"^(?:so|therefore|thus|hence|所以|因此),? ?", "", split_label(normalize(part))[1].lower())
        if word := _YES_OR_NO.match(text):
            if re.match(r"\W*(?:(?:or|and|maybe|perhaps)\W+)*(?:yes|no|true|false)\W*$", text[word.end(1) :]):
                return None
            said.add("yes" if word[1] in YES else "no")
    return said.pop() if len(said) == 1 else None


def _words(text: str, expected: str) -> str | None:
    """The answer's words; of "The shape is a triangle", those after the verb."""
    verbs = list(_VERB.finditer(text))
    if not verbs or _plain(text) == _plain(expected):
        return text
    return None if _DOUBT.search(text, 0, verbs[-1].start()) else text[verbs[-1].end() :].strip()


def _same_words(given: str, reference: str) -> bool:
    """A word such as "twelve" is a number too."""
    numbers = spell_in_digits(given), spell_in_digits(reference)
    return _plain(given) == _plain(reference) or all(map(read_quantity, numbers)) and same_value(*numbers)


def _plain(text: str) -> str:
    """Without letter case, a leading article or punctuation. Signs and decimal points are not punctuation."""
    text = re.sub(r"\b0(?=\d:)", "", text.casefold())
    words = re.findall(r"(?:(?<!\w)-)?\d+(?:\.\d+)?|[^\W\d]+|[+*/^<>=#%]", text)
    return " ".join(words[1:] if len(words) > 1 and words[0] in ("a", "an", "the") else words)
