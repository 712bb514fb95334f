"""A model's chat template, and the one rule for training on a solution: what is trained is what was sampled.

The trained tokens are the prompt as the model saw it, the whole sampled text, and the token that ended it. A
template may trim a solution, drop its thinking or end it otherwise. So our trainers put the text between `before` and
`ending` themselves, and an export asks `keeps` before it leaves a row to another trainer's rendering.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from os.path import commonprefix
from typing import Any, Self

from trl_search.answers.thinking import opening_of, starts_with_thinking, without_empty_thinking
from trl_search.errors import BadProblem
from trl_search.messages import Messages, in_parts, plain_text

Tools = list[dict[str, Any]] | None

_MARK = "\ue000"
_QUESTION = {"role": "user", "content": "Question?"}


@dataclass(frozen=True)
class ChatTemplate:
    """It renders without the model's files too, from what `stored` gives."""

    source: str | None = None
    """The Jinja text. A base model has none, and gets plain text."""
    special_tokens: dict[str, str] = field(default_factory=dict)
    takes_parts: bool = False
    """Whether contents are lists of parts, as a vision-language model's are."""
    end_token: str = ""
    """The token with which the model ends its turn."""
    before_end: str = ""
    """What the template writes between a reply and `end_token`."""
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    processor: Any = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, processor: Any) -> Self:
        """Of a tokenizer or a vision-language processor."""
        tokenizer, source = getattr(processor, "tokenizer", processor), processor.chat_template or None
        template = cls(
            source.get("default") if isinstance(source, dict) else source,
            dict(tokenizer.special_tokens_map),
            takes_parts=tokenizer is not processor,
            end_token=tokenizer.eos_token or "",
            processor=processor,
        )
        if template.source is None or not (end_token := template._find_end_token(tokenizer)):
            return template
        before_end, found, _ = template.after_reply().partition(end_token)
        return replace(template, end_token=end_token, before_end=before_end if found else "")

    def stored(self) -> dict[str, Any]:
        return {
            each.name: getattr(self, each.name) for each in fields(self) if each.name not in ("kwargs", "processor")
        }

    def with_kwargs(self, kwargs: Any) -> Self:
        return replace(self, kwargs=kwargs or {})

    def prompt(self, messages: Messages, tools: Tools = None) -> str:
        """The text that the model continues. Raises `BadProblem` if the template refuses the messages."""
        return self._render(messages, tools, add_generation_prompt=True) if self.source else plain_text(messages)

    def before(self, messages: Messages, text: str, tools: Tools = None, own: bool = False) -> str:
        """What goes before a solution's `text`, which includes any thinking that the prompt had opened.

        For the model's `own` solution, that is the prompt. Another model's may think where this one would not, or the
        other way round.
        """
        prompt = self.prompt(messages, tools)
        unopened = prompt.removesuffix(opening_of(prompt))
        if own or not self.source:
            return unopened
        if starts_with_thinking(text):
            return without_empty_thinking(unopened)
        finished = self._render([*messages, _reply(_MARK)], tools).rpartition(_MARK)[0]
        before = finished if unopened != prompt or finished.startswith(prompt) else prompt
        return before.rstrip(" ") if text.startswith(" ") else before

    def ending(self, text: str, sampled: str | None = None) -> str:
        """What goes after a finished `text`: the token that was `sampled`, or else the model's usual ending."""
        return sampled or ("" if text.endswith(self.before_end) else self.before_end) + self.end_token

    def keeps(self, messages: Messages, text: str, before: str, ending: str, tools: Tools = None) -> bool:
        """The round trip: whether a conversation that ends in `text` renders as it must, apart from white space."""
        try:
            rendered = self._render([*messages, _reply(text)], tools)
        except BadProblem:
            return False
        return "".join(rendered.split()) == "".join((before + text + ending).split())

    def after_reply(self) -> str:
        """All that the template writes after a final reply."""
        return self._after_mark([_QUESTION, _reply(_MARK)], add_generation_prompt=False)

    def between_turns(self) -> str:
        """All that it writes from the end of one reply to the start of the next."""
        return self._after_mark([_QUESTION, _reply(_MARK), _QUESTION], add_generation_prompt=True)

    def _after_mark(self, messages: Messages, add_generation_prompt: bool) -> str:
        try:
            return self._render(messages, None, add_generation_prompt).partition(_MARK)[2] if self.source else ""
        except BadProblem:
            return ""

    def _find_end_token(self, tokenizer: Any) -> str | None:
        """Mostly the last token after a final reply, which is what TRL takes. Three kinds of template differ."""
        added = tokenizer.get_added_vocab()

        def tokens(text: str) -> list[str]:
            pieces = (tokenizer.decode([token]) for token in tokenizer.encode(text, add_special_tokens=False))
            return [piece for piece in pieces if piece.strip()]

        final, between = tokens(self.after_reply()), tokens(self.between_turns())
        if not final:  # GLM closes no turn: the model ends one by opening the next.
            return between[0] if between and between[0] in added else None
        if any(token not in added for token in final):  # It goes on to open another turn.
            return next((token for token in final if token in added), None)
        return (commonprefix([final, between]) or final)[-1]  # After Phi's end of turn comes the end of the text.

    def _render(self, messages: Messages, tools: Tools = None, add_generation_prompt: bool = False) -> str:
        from jinja2 import TemplateError
        from transformers.utils.chat_template_utils import render_jinja_template

        messages = in_parts(messages) if self.takes_parts else messages
        options = {"tools": tools, "add_generation_prompt": add_generation_prompt, **self.kwargs}
        try:
            if self.processor is not None:  # Some tokenizers render in a way of their own.
                return self.processor.apply_chat_template(messages, tokenize=False, **options)
            return render_jinja_template(
                [messages], **{"chat_template": self.source, **self.special_tokens} | options
            )[0][0]
        except (TemplateError, TypeError) as error:
            raise BadProblem(f"the chat template refuses its messages ({error})") from error


def _reply(text: str) -> dict[str, Any]:
    return {"role": "assistant", "content": text}


def encode_text(tokenizer: Any, text: str, templated: bool) -> list[int]:
    """As TRL's trainers do it: a chat template brings its own special tokens, and plain text gets one BOS."""
    has_bos = tokenizer.bos_token is not None and text.startswith(tokenizer.bos_token)
    return tokenizer.encode(text, add_special_tokens=not templated and not has_bos, verbose=False)
