"""Rows that stay as their user made them: for a reward of their own, or in verl's format already."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from rltrain.data import DataError, Row, chat, numbers, tasks
from rltrain.data.records import ANSWERS, QUESTIONS, Account, Record, is_filled, plain_name

_PROMPTS = ("prompt", *QUESTIONS, "input", "text")
_PARTS_OF_A_PROMPT = ("input", "context", "passage", "choices", "options", "system")
_TRUTH = ""  # stands for whichever column has the answer
_VERLS = ("prompt", "data_source", "reward_model")
_MATH = ("lighteval/MATH", tasks.MATH.hub_name, "HuggingFaceH4/MATH-500")
_COMPARE_TEXT = ("math_dapo", "aime", "numina_", "hiyouga/geometry3k")  # how other sources that verl knows begin


class OwnReward:
    def __init__(self, source: str) -> None:
        self._source = source
        # A parquet column has one type, down to each of its parts. These are the types seen, by column and place.
        self._kinds: defaultdict[str, defaultdict[str, set[type]]] = defaultdict(lambda: defaultdict(set))

    def __str__(self) -> str:
        return f"Their data_source is {self._source!r}, and other columns are in extra_info. Give the job your reward"

    def survey(self, record: Record) -> None:
        answered = _first_in(record, ANSWERS)
        for column, value in record.content.items() if record.columns else ():
            for place, kind in _kinds_in(value):
                self._kinds[_TRUTH if column == answered else column][place].add(kind)

    def row(self, record: Record, split: str, index: int, account: Account) -> Row:
        if not (asked := record.column_of(*_PROMPTS)):
            about = (
                "Its prompt is empty" if _first_in(record, _PROMPTS) else f"It has {', '.join(record.columns)[:200]}"
            )
            raise DataError(f'{record.where} needs a "prompt". {about}.', "Name a column so, and fill it in every row.")
        record.note_stand_ins(account, (asked, _PROMPTS))
        (messages, reply), answered = chat.prompt_in(record, asked), _first_in(record, ANSWERS)
        truth = self._stored(record, answered, _TRUTH, account) if answered else reply
        if truth is None and self._kinds[_TRUTH][""] <= {str}:
            truth = ""
        rest = {
            each: self._stored(record, each, each, account) for each in record.content if each not in (asked, answered)
        }
        for column in (each for each in rest if plain_name(each) in _PARTS_OF_A_PROMPT and is_filled(rest[each])):
            account.note(f"The column {column!r} reaches the reward, but the model never sees it", record.where)
        if isinstance(inner := rest.get("extra_info"), dict) and rest.keys().isdisjoint(inner):
            rest = rest.pop("extra_info") | rest
        agent = record.first_of("agent_name")  # verl picks an agent loop by it
        return {
            "data_source": self._source,
            "prompt": messages,
            "reward_model": {
                "style": "rule",
                "ground_truth": record.checked(truth, "answer") if isinstance(truth, str) else truth,
            },
            "extra_info": {"split": split, "index": index, **({"reply": reply} if reply and answered else {}), **rest},
            **({"agent_name": agent} if agent else {}),
        }

    def _stored(self, record: Record, column: str, group: str, account: Account) -> Any:
        value, kinds = record.content[column], self._kinds[group]
        if value is None or isinstance(value, str) or all(len(each) < 2 for each in kinds.values()):
            return value
        account.note(f"The column {column!r} has no one type, so it is stored as JSON text", record.where)
        return json.dumps(value, default=str, ensure_ascii=False)


def _first_in(record: Record, names: Sequence[str]) -> str | None:
    return next((record.columns[name] for name in names if name in record.columns), None)


def _kinds_in(value: Any, place: str = "") -> Iterator[tuple[str, type]]:
    if value is not None:
        yield place, float if type(value) is int else type(value)
    if isinstance(value, dict):
        yield from (each for key, item in value.items() for each in _kinds_in(item, f"{place}.{key}"))
        yield from [(place, type(None))] * (not value)  # parquet has no empty object
    elif isinstance(value, list | tuple):
        yield from (each for item in value for each in _kinds_in(item, f"{place}[]"))


class VerlsFormat:
    def __init__(self, *, has_own_reward: bool) -> None:
        self._has_own_reward = has_own_reward

    def __str__(self) -> str:
        return "They keep their prompts and their data_source, since they are in verl's format"

    @staticmethod
    def fits(record: Record) -> bool:
        is_a_chat = chat.is_a_list(record.first_of("prompt"))
        has_no_other_answer = "data_source" in record.columns and not _first_in(record, ANSWERS)
        return "reward_model" in record.columns and (is_a_chat or has_no_other_answer)

    def survey(self, record: Record) -> None:
        """Each row stands for itself."""

    def row(self, record: Record, split: str, index: int, account: Account) -> Row:
        if not all(map(record.column_of, _VERLS)):
            raise DataError(f"{record.where} is in verl's format, which needs {', '.join(_VERLS)}.", "Add them.")
        names = {written: plain for plain, written in record.columns.items() if plain in (*_VERLS, "extra_info")}
        row = {names.get(column, column): value for column, value in record.content.items()}
        for name in ("reward_model", "extra_info"):
            if isinstance(row.get(name), str):  # as a table has it
                row[name] = chat.parsed(row[name]) or row[name]
        if not (isinstance(row["reward_model"], dict) and "ground_truth" in row["reward_model"]):
            raise DataError(f"{record.where}: reward_model has no ground_truth.", 'Write {"ground_truth": "42"}.')
        if not (isinstance(row["data_source"], str) and isinstance(row.get("extra_info") or {}, dict)):
            raise DataError(f"{record.where}: data_source is no text, or extra_info is no object.", "Correct it.")
        if not _has_images(row["prompt"]):
            row["prompt"] = chat.prompt_in(record, record.columns["prompt"])[0]
        if not self._has_own_reward:
            row["reward_model"] = row["reward_model"] | {"ground_truth": _earnable(record, row, account)}
        return row


def _has_images(prompt: Any) -> bool:
    turns = [turn for turn in prompt if isinstance(turn, dict)] if isinstance(prompt, list) else []
    return any(isinstance(turn.get("content"), list) and "role" in turn for turn in turns)


def _earnable(record: Record, row: Row, account: Account) -> Any:
    source, given = row["data_source"], row["reward_model"]["ground_truth"]
    task = tasks.GSM8K if source == tasks.GSM8K.hub_name else tasks.MATH if source in _MATH else None
    if not (task or source == "math" or source.startswith(_COMPARE_TEXT)):
        return given
    truth = record.checked(given, "ground_truth") if isinstance(given, str) else ""
    truth = numbers.in_a_box(truth)
    if type(given) in (int, float) or task is tasks.GSM8K:
        text = str(given).rpartition("####")[2].strip()
        truth = "" if numbers.never_earned(text) else numbers.plain(text) or ""
    if not (tasks.can_be_earned(task, truth) if task else truth.strip()):
        cause = f"{record.where}: no response can earn verl's reward for {source} against {str(given)[-40:]!r}."
        raise DataError(cause, "Write the final answer alone, as text. For a reward of your own, pass --own-reward.")
    if truth != given:
        account.note("A ground_truth is rewritten for its reward", f"{record.where}, {given!r:.40} as {truth[:40]!r}")
    return truth
