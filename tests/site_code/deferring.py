"""An operator and trigger that end in each way that a deferral can."""

import asyncio
from datetime import timedelta

from airflow.triggers.base import (
    BaseTrigger,
    StartTriggerArgs,
    TaskFailedEvent,
    TaskSuccessEvent,
    TriggerEvent,
)
from kit import BaseOperator

from airflow_audit_listener import record


class Ending(BaseTrigger):
    def __init__(self, how):
        super().__init__()
        self.how = how

    def serialize(self):
        return "deferring.Ending", {"how": self.how}

    async def run(self):
        # Before 3.4, a trigger that beats the executor's report gets its task failed.
        await asyncio.sleep(600 if self.how == "never" else 12)
        if self.how == "raise":
            raise RuntimeError("the trigger broke")
        events = {"succeed": TaskSuccessEvent, "fail": TaskFailedEvent}
        yield events[self.how]() if self.how in events else TriggerEvent("done")


class Defers(BaseOperator):
    def __init__(self, how, times=1, **kwargs):
        super().__init__(**kwargs)
        self.how, self.times = how, times

    def execute(self, context, event=None, done=0):
        self.query_ids = [f"query-{done}"]
        record(**{f"part_{done}": True})
        if done < self.times:
            timeout = timedelta(seconds=12) if self.how == "never" else None
            more = {"done": done + 1}
            self.defer(
                trigger=Ending(self.how), method_name="execute", kwargs=more, timeout=timeout
            )


class StartsInTrigger(BaseOperator):
    start_from_trigger = True
    start_trigger_args = StartTriggerArgs("deferring.Ending", "resume", {"how": "resume"})

    def execute(self, context):  # Airflow 3.0 and 3.1 ignore the flag
        self.defer(trigger=Ending("resume"), method_name="resume")

    def resume(self, context, event=None):
        pass
