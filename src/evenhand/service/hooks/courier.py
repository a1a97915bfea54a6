"""Taking messages from the outbox to the admin's command and to `sendmail`."""

import asyncio
import sqlite3
from contextlib import suppress
from email.message import EmailMessage
from functools import partial

from evenhand.backends import hooks
from evenhand.model.hooks import HooksConfig
from evenhand.model.notices import notice
from evenhand.model.text import printable
from evenhand.model.units import format_duration
from evenhand.protocol.messages import TaskGroup
from evenhand.report.live import summary_of
from evenhand.report.queue import outcome
from evenhand.service.hooks.outbox import WARNING_FRACTION, Message, Outbox
from evenhand.service.queries.jobs import groups_of
from evenhand.service.records import JobId, Task
from evenhand.service.scheduling.controller import Controller
from evenhand.service.scheduling.launches import hook_variables
from evenhand.service.store.listing import Listing
from evenhand.service.store.readers import Readers

_AT_ONCE = 4
_LONGEST_SLEEP, _AFTER_A_FAULT = 60.0, 10.0
# No account has this name.
_COURIER = " courier"


class Courier:
    """Delivers the outbox. A message is sent again after a crash, but not if its command fails."""

    def __init__(
        self, controller: Controller, readers: Readers, outbox: Outbox, wakeup: asyncio.Event
    ) -> None:
        self._controller, self._readers = controller, readers
        self._outbox, self._wakeup = outbox, wakeup

    async def run(self) -> None:
        while True:
            self._wakeup.clear()
            try:
                seconds = await self._send_some()
            except sqlite3.Error:
                await asyncio.sleep(seconds := _AFTER_A_FAULT)
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._wakeup.wait()

    async def _send_some(self) -> float:
        """Send some messages that are due, and return the seconds to sleep."""
        store = self._controller.store
        now = self._controller.now()
        waiting = self._outbox.first(_AT_ONCE)
        # A message that is sent but cannot be deleted would be sent again and again.
        if not waiting or store.database.fault() or not store.database.has_room():
            return _LONGEST_SLEEP
        # One for each job, so that its messages keep their order.
        due = {each.number: each for each in reversed(waiting) if each.due <= now}.values()
        await asyncio.gather(
            *(self._send(each) for each in due if not self._outbox.is_repeat(each))
        )
        if due:
            with store.transaction():
                for message in due:
                    self._outbox.remove(message)
        return 0 if due else min(waiting[0].due - now, _LONGEST_SLEEP)

    async def _send(self, message: Message) -> None:
        task, groups = await self._readers.run(_COURIER, partial(_read, message))
        config, (subject, text) = self._controller.config.hooks, _compose(message, task, groups)
        failures = {}
        if config.notify:
            variables = hook_variables(task) | {"EVENHAND_OCCASION": message.occasion}
            variables |= {"EVENHAND_SUBJECT": subject, "EVENHAND_MESSAGE": text}
            variables |= {
                "EVENHAND_JOB_ID": str(message.number),
                "EVENHAND_JOB_NOTIFY": ",".join(task.job.notify),
            }
            failures["hooks.notify"] = await asyncio.to_thread(
                hooks.run, config.notify, variables, config.timeout
            )
        # As in Slurm, a job that fails has ended too.
        if message.occasion in task.job.notify or (
            message.occasion == "fail" and "end" in task.job.notify
        ):
            failures[config.sendmail] = await asyncio.to_thread(_mail, config, task, subject, text)
        for command, failure in failures.items():
            if failure:
                notice(f"For job {message.number}, {command} {failure}")


def _read(message: Message, db: sqlite3.Connection) -> tuple[Task, list[TaskGroup]]:
    listing = Listing(db)
    task = listing.by_key(message.key) if message.key else listing.first(JobId(message.number))
    is_summed = task.id.position is not None and message.occasion in ("end", "fail")
    return task, groups_of(listing, message.number) if is_summed else []


def _compose(message: Message, task: Task, groups: list[TaskGroup]) -> tuple[str, str]:
    job, number = task.public(), message.number
    if message.occasion == "start":
        what, more = "has started", f"It runs on {', '.join(job.machines)}." * bool(job.machines)
    elif message.occasion == "limit":
        limit = format_duration(job.time_limit or 0)
        what = f"has used {WARNING_FRACTION:.0%} of its time limit"
        more = f"The limit is {limit}. `evenhand update {job.id} -t` asks for more."
    elif groups:
        what, more = "is done" if message.occasion == "end" else "has failed", summary_of(groups)
    else:
        what, more = f"has ended: {outcome(job)}", job.detail or ""
    subject = f"Job {number} ({printable(job.name)}) {what}"
    lines = f"{subject}.", printable(more), f"`evenhand show {number}` has its story."
    return subject, "\n".join(filter(None, lines)) + "\n"


def _mail(config: HooksConfig, task: Task, subject: str, text: str) -> str | None:
    """Run sendmail as the job's account, so that it has no more rights than they do."""
    address = task.job.mail_to or task.account
    if config.mail_domain and "@" not in address:
        address = f"{address}@{config.mail_domain}"
    mail = EmailMessage()
    mail["To"], mail["Subject"] = address, f"evenhand: {' '.join(subject.split())}"
    mail["Auto-Submitted"] = "auto-generated"
    mail.set_content(text)
    command = [config.sendmail, "-i", "--", address]
    return hooks.run_program(command, {}, config.timeout, input=bytes(mail), account=task.account)
