"""Rows that stay as their user made them: for a reward of their own, or in verl's format already."""

import json
from collections import defaultdict
from typing import Any

from rltrain.data import DataError, Row, chat, numbers, tasks
from rltrain.data.records import ANSWERS, QUESTIONS, Account, Record, is_filled, plain_name

_PROMPTS = ("prompt", *QUESTIONS, "input", "text")
_VERLS = ("prompt", "data_source", "reward_model")
_MATH = ("lighteval/MATH", tasks.MATH.hub_name, "HuggingFaceH4/MATH-500")
_COMPARE_TEXT = ("math_dapo", "aime", "numina_", "hiyouga/geometry3k")  # how other sources that verl knows begin


class OwnReward:
    def __init__(self, source: str) -> None:
        self._source = source
        self._kinds: defaultdict[str, set[type]] = defaultdict(set)  # a parquet column has one type

    def __str__(self) -> str:
        return f"Their data_source is {self._source!r}, and other columns are in extra_info. Give the job your reward"

    def survey(self, record: Record) -> None:
        for column, value in record.content.items() if record.columns else ():
            if value is not None:
                self._kinds[self._group(column)].add(float if type(value) is int else type(value))

    def row(self, record: Record, split: str, index: int, account: Account) -> Row:
        if not (asked := record.column_of(*_PROMPTS)):
            about = (
                "Its prompt is empty"
                if record.columns.keys() & _PROMPTS
                else f"It has {', '.join(record.columns)[:200]}"
            )
            raise DataError(f'{record.where} needs a "prompt". {about}.', "Name a column so, and fill it in every row.")
        (messages, reply), answered = chat.prompt_in(record, asked), record.column_of(*ANSWERS)
        rest = {column: self._uniform(record, column, account) for column in record.content if column != asked}
        truth = rest.pop(answered) if answered else reply or (None if self._kinds.get("answer") else "")
        rest = {
            column: value for column, value in rest.items() if is_filled(value) or plain_name(column) not in ANSWERS
        }
        if isinstance(rest.get("extra_info"), dict):
            rest = rest.pop("extra_info") | rest
        return {
            "data_source": self._source,
            "prompt": messages,
            "reward_model": {
                "style": "rule",
                "ground_truth": record.checked(truth, "answer") if isinstance(truth, str) else truth,
            },
            "extra_info": {"split": split, "index": index, **({"reply": reply} if reply and answered else {}), **rest},
            **({"agent_name": rest["agent_name"]} if "agent_name" in rest else {}),  # verl picks an agent loop by it
        }

    def _uniform(self, record: Record, column: str, account: Account) -> Any:
        value = record.content[column]
        if len(self._kinds[self._group(column)]) < 2 or value is None or isinstance(value, str):
            return value
        account.note(f"The column {column!r} has values of several types, so all are text", record.where)
        return json.dumps(value, default=str, ensure_ascii=False)

    def _group(self, column: str) -> str:
        return "answer" if plain_name(column) == "answer" else column


class VerlsFormat:
    def __init__(self, *, has_own_reward: bool) -> None:
        self._has_own_reward = has_own_reward

    def __str__(self) -> str:
        return "They keep their prompts and their data_source, since they are in verl's format"

    @staticmethod
    def fits(record: Record) -> bool:
        return "reward_model" in record.columns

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
    if type(given) in (int, float) or task is tasks.GSM8K:
        text = str(given).rpartition("####")[2].strip()
        truth = "" if numbers.never_earned(text) else numbers.plain(text) or ""
    if not (tasks.can_be_earned(task, truth) if task else truth.strip()):
        cause = f"{record.where}: no response can earn verl's reward for {source} against {str(given)[-40:]!r}."
        raise DataError(cause, "Write the final answer alone, as text. For a reward of your own, pass --own-reward.")
    if truth != given:
        account.note("A ground_truth is rewritten for its reward", f"{record.where}, {given!r:.40} as {truth[:40]!r}")
    return truth
