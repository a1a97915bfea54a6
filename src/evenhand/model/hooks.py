"""The admin's commands that run beside jobs."""

from typing import Annotated

from pydantic import Field

from evenhand.model.documents import Document, Duration


class HooksConfig(Document):
    """Each command is a line for `sh`. It finds the job in its variables, and never in the line."""

    notify: str | None = None
    sendmail: str = "/usr/sbin/sendmail"
    mail_domain: Annotated[str, Field(pattern=r"^[A-Za-z0-9.-]+$")] | None = None
    prolog: str | None = None
    epilog: str | None = None
    health_check: str | None = None
    health_check_every: Annotated[Duration, Field(ge=1)] = 300.0
    timeout: Annotated[Duration, Field(gt=0)] = 60.0
