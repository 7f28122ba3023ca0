"""Messages that advise options, written as whole sentences."""

from ast import literal_eval
from string import Formatter

from dyad._utils.messages import Message, Option


def advice(facts: str, remedy: str) -> Message:
    """Return the facts, and then a remedy in which ``{item=}`` or ``{blank=0}`` is an `Option`.

    The remedy is a constant. Whatever comes from the user's data belongs in the facts.
    """
    parts: list[str | Option] = [facts]
    for text, field, _, _ in Formatter().parse(remedy):
        parts.append(text)
        if field is not None:
            name, _, value = field.partition("=")
            parts.append(Option(name, literal_eval(value) if value else None))
    return Message(*parts)


def refusal(facts: str, remedy: str) -> ValueError:
    """Return an error whose message is that `advice`."""
    return ValueError(advice(facts, remedy))
