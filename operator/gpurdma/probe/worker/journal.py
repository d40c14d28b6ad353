"""Tells the prober each stage as it starts, so that a killed worker is blamed on the right call."""

import json
import select
import sys
from collections.abc import Callable
from typing import Any, TextIO

from gpurdma.model.failure import Failure
from gpurdma.model.vocabulary import Stage
from gpurdma.probe.messages import Answer, Event


class Journal:
    """A worker's side of the pipe to the prober, with the answers that it has given."""

    def __init__(self, pipe: TextIO, settled: dict[str, Answer]) -> None:
        self._pipe = pipe
        self._slot = ""
        self._stage: Stage = "load"
        self.answers = dict(settled)

    def tell(self, event: Event) -> None:
        print(json.dumps(event), file=self._pipe, flush=True)

    def begin(self, slot: str, stage: Stage) -> None:
        self._slot = slot
        self.reach(stage)

    def reach(self, stage: Stage) -> None:
        self._stage = stage
        self.tell({"slot": self._slot, "stage": stage})

    def answer_of(self, work: Callable[[], object]) -> Answer:
        try:
            work()
        except Failure as failure:
            if failure.__cause__:
                print(f"{self._slot}: {failure.__cause__}", file=sys.stderr)
            return {"result": "failed", "stage": self._stage, "error": failure.symbol}
        return {"result": "ok", "stage": self._stage}

    def settle(self, slot: str, answer: Answer) -> None:
        self.answers[slot] = answer
        self.tell({"slot": slot, "answer": answer})

    def ask(self, question: Event) -> Any:
        """Put a question to the prober, and wait for its answer."""
        self.tell(question)
        return json.loads(sys.stdin.buffer.readline())

    def await_turn(self, nics: list[str], give_up: Callable[[], bool]) -> str | None:
        self.tell({"turn": nics})
        while not select.select([sys.stdin], [], [], 0.05)[0]:
            if give_up():
                return None
        nic: str | None = json.loads(sys.stdin.buffer.readline())
        return nic

    def passed(self, slot: str) -> bool:
        return slot in self.answers and self.answers[slot]["result"] == "ok"
