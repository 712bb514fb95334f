"""Tell a solution that gives the right number, but whose conclusion or working says something else."""

import re
from fractions import Fraction

from trl_search.answers.arithmetic import Result, results
from trl_search.answers.extract import MAX_ANSWER_LENGTH, sentences
from trl_search.answers.notation import normalize
from trl_search.answers.prose import stated_value
from trl_search.answers.quantity import read_quantity

ENDING = 600
"""The characters at the end of a reply in which its conclusions are looked for."""
SHORT_WORKING, SHORT_REPLY = 8, 2000
"""With more equations or characters than this, a solution may well be trying cases."""

_NUMBER = re.compile(r"\d{1,3}(?:,\d{3}){1,9}(?:\.\d{1,20})?|\d{1,30}(?:\.\d{1,20})?|(?<!\w)\.\d{1,20}")
_GIVES_THE_ANSWER = re.compile(r"\\boxed|\banswer\W{0,4}(?::|is\b)|^#### ?[-$\d]|答案|答[:：]", re.IGNORECASE)
_CONCLUDES = re.compile(r"\W*(?:so|therefore|thus|hence|in conclusion|所以|因此)", re.IGNORECASE)
_CHECKS = re.compile(
    r"\b(?:check|verif|confirm|indeed|match|consistent|agree|satisf|substitut\w+ (?:\w+ )?back|plug)|检验|验算",
    re.IGNORECASE,
)
_ASKS_TO_CHOOSE = re.compile(
    r"\b(?:least|most|best|m(?:in|ax)imum|better|cheaper|choose|median|mode)\b|[最哪]"
    r"|\b(?!(?:for|harv|inter|cont|requ|inv|sugg)est)\w{3,}est\b"
    # Not the "which" of "a box, which holds 8 eggs".
    r"|\bwhich\b[^.?]{0,300}\?|(?:^|[.?:]\s+|\b(?:decide|determine|find|out|say|tell)\s)which\b",
    re.IGNORECASE,
)
# An unknown, a power or a comparison. Such working may use a result unseen, as `2x = 40, so x = 20` does.
_BEYOND_ARITHMETIC = re.compile(r"(?<![a-zA-Z'’\\/])[a-zA-Z]\)? ?=|\^|\s[<>]\s|[≤≥]|\\[lg]eq?\b|\\sqrt")


def contradicts_answer(reply: str, answer: Fraction, question: str) -> bool:
    """Whether it concludes with another number after it has given `answer`, or its working ends on another."""
    return _concludes_otherwise(reply, answer, question) or _works_out_another(reply, answer, question)


def _concludes_otherwise(reply: str, answer: Fraction, question: str) -> bool:
    """As in "The answer is 12. So Tom has 15 apples.", or in two answers that differ."""
    ending = [each for each in sentences(reply[-ENDING:]) if _NUMBER.search(each)][-3:]
    answered = False
    for sentence in ending:
        gives = bool(_GIVES_THE_ANSWER.search(sentence))
        if _mentions(sentence, answer):
            answered = answered or gives
        elif (answered or gives) and (gives or _CONCLUDES.match(sentence)) and len(sentence) < MAX_ANSWER_LENGTH:
            stated = stated_value(normalize(sentence.replace(r"\boxed", "")), question, marked=False)
            quantity = read_quantity(stated.strip("{}")) if stated else None
            if quantity and not quantity.scale and not _is_near(quantity.value, answer):
                return not _CHECKS.search(reply, max(0, len(reply) - ENDING))
    return False


def _works_out_another(reply: str, answer: Fraction, question: str) -> bool:
    """Its last calculation gives another number, and the answer is an earlier result or a copy from the question."""
    *earlier, last = [None, *(result.value for result in _plain_working(reply, question))]
    if last is None or _is_near(last, answer) or answer <= 2:  # Such small answers turn up by chance.
        return False
    return answer in earlier or _mentions(question, answer)


def has_dead_end(reply: str, answer: Fraction, question: str) -> bool:
    """Whether it calculates a number that is neither the answer nor ever used, or goes round in a circle.

    A circle makes the last calculation, works back to a number of the question's, and makes it again.
    """
    calculated = [each for each in _plain_working(reply, question) if each.formula]
    formulas = [each.formula for each in calculated]
    return any(
        not _is_used(value, reply[end:]) or formulas[-1] in formulas[:place] and _mentions(question, value)
        for place, (value, _, end) in enumerate(calculated)
        if value is not None and not _is_near(value, answer)
    )


def _plain_working(reply: str, question: str) -> list[Result]:
    """The results, if it is a short chain of arithmetic. Algebra, a check or a choice among cases may stray."""
    if len(reply) > SHORT_REPLY or len(found := results(reply)) > SHORT_WORKING:
        return []
    may_stray = _ASKS_TO_CHOOSE.search(question) or _BEYOND_ARITHMETIC.search(reply) or _CHECKS.search(reply)
    return [] if may_stray else found


def _is_used(value: Fraction, rest: str) -> bool:
    numbers = _NUMBER.findall(rest)
    return str(value) in numbers or any(_is_near(value, Fraction(each.replace(",", ""))) for each in numbers)


def _mentions(text: str, value: Fraction) -> bool:
    digits = str(abs(value))
    return any(
        number == digits or not number.isdigit() and Fraction(number.replace(",", "")) == abs(value)
        for number in _NUMBER.findall(text)
    )


def _is_near(value: Fraction, other: Fraction) -> bool:
    """The other may be the value rounded, without its sign, as a percentage, or in thousands or millions."""
    small, large = sorted((abs(value), abs(other)))
    return large - small < 1 or any(small * factor == large for factor in (100, 1000, 10**6))
