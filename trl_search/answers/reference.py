"""Read a reference: a bare answer, or a worked solution that ends in one."""

import re
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal

from trl_search.answers.equations import results, sides
from trl_search.answers.extract import MAX_ANSWER_LENGTH, Statement, find_statement, sentences
from trl_search.answers.notation import normalize
from trl_search.answers.options import several_letters, split_label
from trl_search.answers.prose import expressions, stated_value
from trl_search.answers.quantity import read_quantity
from trl_search.answers.units import split_unit
from trl_search.answers.values import is_value
from trl_search.answers.words import is_prose
from trl_search.errors import BadProblem
from trl_search.messages import last_text

MAX_WORDS = 8
YES = {"yes", "true", "是", "是的", "对", "对的", "正确"}
NO = {"no", "false", "否", "不是", "不对", "错", "错误", "不正确"}
_CLOCK_OR_DATE = re.compile(r"\d\d?:[0-5]\d(:\d\d)?(\s?[AaPp][Mm])?|\d{4}-\d\d-\d\d|\d+/\d+/\d+")
_PLACEHOLDERS = set("proof,notfound,not found,unknown answer,no answer,todo,tbd,nan,n/a,略,见解析,证明".split(","))
_PLACEHOLDERS |= {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!"}  # A spreadsheet's errors.
_PROOF = re.compile(
    r"\b(?:proof|prove[dns]?|q\.?e\.?d|contradict\w*|induction|as (?:desired|required|claimed)|to be shown"
    r"|we (?:show|claim)|without loss of generality|wlog|if and only if|suppose not|absurd"
    r"|(?:claim|result|statement|theorem|lemma|conclusion) (?:follows|holds))\b"
    r"|\\(?:black)?square|\\qed|[∎□■]|证明|得证|证毕|矛盾",
    re.IGNORECASE,
)
# "So f is continuous at 0" and "So 2 divides n" make a claim, in which the number is not a result.
_CLAIM = re.compile(
    r"\b(?:(?:for|of) (?:all|every|any|each)|(?:is|are) (?:\w+ )?(?:ir)?rational|divides|divisible|continuous"
    r"|converges|differentiable|exists?|holds(?! #)"
    r"|(?:is|are) (?:an? |not )?(?:prime|even|odd|composite|root|impossible|unique))\b"
    r"|(?<![\w\\'])[b-zB-HJ-Z](?![\w'.])|成立|任意"
)
_RELATION = re.compile(r"[<>|]|\\(?:[lgn]eq?|equiv|mid|cong|sim|perp|parallel|subset(?:eq)?|to)(?![a-z])")


@dataclass(frozen=True)
class Reference:
    text: str
    """The bare answer, as it was typed."""
    normal: str
    kind: Literal["math", "choice", "letters", "yes_no", "words"]
    """One option's letter is a "choice", and several are "letters"."""
    option: str = ""
    """The value beside a choice's letter, as in "(B) 42"."""


def read_reference(cell: Any) -> Reference:
    """Raises `BadProblem`, with the reason, if no answer could be checked against `cell`."""
    return _read(reference_text(cell))


def require_reference(cell: Any) -> None:
    """All that a judge or a few-shot example asks of a reference."""
    if not reference_text(cell):
        raise BadProblem("the reference is empty")


def reference_text(cell: Any) -> str:
    """A cell as text. Several values are the parts of one answer, and a conversation ends in its answer."""
    if isinstance(cell, list | tuple):
        return last_text(cell).strip() if _is_conversation(cell) else ", ".join(map(reference_text, cell))
    if isinstance(cell, dict):
        if not isinstance(cell.get("text"), str):
            raise BadProblem(f"the reference has fields ({', '.join(cell)}); name one in `answer_column`, with a dot")
        return cell["text"]
    if isinstance(cell, float):
        return format(Decimal(repr(float(cell))), "f").removesuffix(".0")
    return "" if cell is None else str(cell).strip()


def _is_conversation(cell: Any) -> bool:
    return bool(cell) and isinstance(cell[-1], dict) and "content" in cell[-1]


@lru_cache(maxsize=4096)
def _read(text: str) -> Reference:
    if (statement := find_statement(text)) is None:
        raise BadProblem("the reference stops before it gives an answer")
    bare, normal = statement.text, normalize(statement.text)
    if not re.search(r"\w", normal) and "\\" not in normal:
        raise BadProblem("the reference is empty" if not text else f"the reference is only {text[:20]!r}")
    if normal.lower() in _PLACEHOLDERS:
        raise BadProblem(f"the reference is the placeholder {bare!r}")
    if reference := _bare_answer(bare, normal) or _from_sentences(statement):
        return reference
    raise BadProblem(f"no final answer stands out in the reference {text[:60]!r}; mark it, or use a judge")


def _bare_answer(bare: str, normal: str) -> Reference | None:
    if len(normal) > MAX_ANSWER_LENGTH:
        return None
    if alone := re.fullmatch(r"\(?\s?([A-J])\s?\)?|\(([a-j])\)", normal):
        return Reference(bare, (alone[1] or alone[2]).upper(), "choice")
    if letters := several_letters(normal):
        return Reference(bare, letters, "letters")
    letter, option = split_label(normal)
    if letter:
        return Reference(bare, letter, "choice", option)
    if normal.lower() in YES | NO:
        return Reference(bare, "yes" if normal.lower() in YES else "no", "yes_no")
    # As arithmetic, 2:30 would equal 1:15 and DNA would equal AND.
    if _CLOCK_OR_DATE.fullmatch(normal) or re.fullmatch("[A-Z][a-zA-Z]+", normal):
        return Reference(bare, normal, "words")
    if number := _number_with_label(normal):
        return Reference(bare, number, "math")
    if is_value(normal):
        return Reference(bare, normal, "math")
    if _opening_yes_or_no(normal) is None and _is_phrase(normal):
        return Reference(bare, normal, "words")
    return None


def _number_with_label(normal: str) -> str | None:
    """In "12 (boys and girls)", the parentheses say what the number counts, even where that is no unit we know."""
    match = re.fullmatch(r"([^()]+?)\s?\((%|[^\W\d_][^\d()+*=]+[23]?)\)", normal)
    if not match or not read_quantity(match[1]) or re.search(r"\b(?:or|at|not)\b|或", match[2]):
        return None
    if match[2] in ("%", "percent"):
        return f"{match[1]}%"
    if read_quantity(normal):
        return normal
    return match[1] if is_prose(match[2]) or re.fullmatch(r"[A-Z&]{3,}s?|[ck]?m[23]", match[2]) else None


def _is_phrase(normal: str) -> bool:
    """A name or a few words, and not a sentence with a value in it."""
    sentence = re.search(r"\b(?:is|are|has|have|was|were)\b|[=是有为共]", normal) and re.search(r"\d", normal)
    return len(re.findall(r"[a-zA-Z\d]+|[^\W\d]{1,2}", normal)) <= MAX_WORDS and not sentence


def _opening_yes_or_no(normal: str) -> str | None:
    """The word that a reason follows. In "Yes, 12" it is only half of the answer."""
    match = re.match(r"(\w+)(?:[.,;:!]|\s[-—(]|\s(?=because|since))", normal)
    if not match or match[1].lower() not in YES | NO or is_value(normal[match.end() :][:MAX_ANSWER_LENGTH].strip()):
        return None
    return match[1]


def _from_sentences(statement: Statement) -> Reference | None:
    """A yes or no with its reason, or a worked solution whose last sentence gives one value and claims nothing."""
    normal = normalize(statement.text)
    if word := _opening_yes_or_no(normal):
        text = statement.text if _is_phrase(normal) else word
        return Reference(text, "yes" if word.lower() in YES else "no", "yes_no")
    *_, last = "", *sentences(statement.text)
    if len(last) > MAX_ANSWER_LENGTH or not statement.marked and _PROOF.search(statement.text):
        return None
    last = normalize(last)
    found = expressions(last)
    if not found or len({each.value for each in found}) > 1 and not found[-1].computed:
        return None
    value = found[-1]
    claims = not value.computed and _CLAIM.search(f"{last[: value.start]} # {last[value.end :]}")
    relation = _RELATION.search(value.text) or len(sides(value.text)) > 1 and not results(value.text, "")
    if claims or relation or not stated_value(last, "", statement.marked):
        return None
    bare = value.value if "°" in value.value else split_unit(value.value)[0]
    return Reference(bare, value.value + value.unit, "math")
