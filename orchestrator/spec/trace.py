"""One line of a timed trace, as Mooncake writes it: a moment, two lengths and the ids of the prompt's blocks."""

import math
from typing import Any, NamedTuple

REMEDY = 'Write one {"timestamp": 0, "input_length": 8, "output_length": 8, "hash_ids": [1]} on each line'
_MOST_TOKENS = 20_000_000


class TraceFormat(NamedTuple):
    timestamp: str
    input_length: str
    output_length: str
    hash_ids: str
    """These four are the names of a line's fields."""
    block: int | None
    """The tokens for which an id stands, if the ids must cover each prompt."""


class Arrival(NamedTuple):
    timestamp: float
    input_length: int
    output_length: int
    hash_ids: tuple[int | str, ...]


def arrival(item: Any, form: TraceFormat) -> Arrival:
    """Raises ValueError with the fact and the remedy."""
    if not isinstance(item, dict):
        raise ValueError(f"this is not a JSON object. {REMEDY}")

    def number(field: str, wanted: str, least: int, most: float) -> float:
        name = getattr(form, field)
        if name not in item:
            key = f"timed-trace-label-{field.replace('_', '-')}"
            raise ValueError(f"`{name}` is missing. Add it, or give the field's name as {key}")
        value = item[name]
        if type(value) not in (int, float) or not least <= value <= most or (least and value != int(value)):
            raise ValueError(f"`{name}` is not {wanted}. Correct it, or remove the line")
        return float(value)

    moment = number("timestamp", "a number of 0 or more", 0, 1e30)
    length = f"a whole number from 1 to {_MOST_TOKENS:,}"
    prompt, output = (int(number(field, length, 1, _MOST_TOKENS)) for field in ("input_length", "output_length"))
    ids = [] if item.get(form.hash_ids) is None else item[form.hash_ids]
    if isinstance(ids, list):
        ids = [int(one) if isinstance(one, float) and one.is_integer() else one for one in ids]
    if not (isinstance(ids, list) and all(type(one) in (int, str) for one in ids)):
        raise ValueError(f"`{form.hash_ids}` is not a list of ids. Write whole numbers or strings")
    # The last block may be a part of one, which some traces give no id.
    if ids and form.block and not prompt // form.block <= len(ids) <= math.ceil(prompt / form.block) + 1:
        raise ValueError(
            f"{len(ids)} blocks of {form.block} tokens do not make a prompt of {prompt}. Set "
            "timed-trace-chunk-hash-size. Mooncake's traces need 512, and timed-trace-sec-multiplier: 0.001"
        )
    return Arrival(moment, prompt, output, tuple(ids))
