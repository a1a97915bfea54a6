"""Times to come, as people type them."""

import re
from datetime import datetime, time, timedelta

from evenhand.model.errors import InputError
from evenhand.model.units import parse_duration

_TIMES_OF_DAY = {"midnight": "0:00", "noon": "12:00", "fika": "15:00", "teatime": "16:00"}
_DAYS = {"today": 0, "tomorrow": 1}
_CLOCK = re.compile(r"(\d\d?)(?::(\d\d)(?::(\d\d))?)?\s*([ap]m)?", re.ASCII)


def parse_moment(text: str, now: datetime | None = None) -> float:
    """Seconds since 1970, from `2h`, `now+2h`, `18:00`, `tomorrow 9am` or `2027-03-01T09:00`.

    Times are local unless they name a zone. A time of day that has passed is tomorrow's.
    """
    now, plain = now or datetime.now(), text.strip().lower()
    try:
        if relative := re.fullmatch(r"(?:now)?\s*\+(.*)|now", plain):
            return now.timestamp() + parse_duration(relative[1] or "0")
        if re.match(r"\d{4}-\d\d-\d\d", plain):
            return datetime.fromisoformat(text.strip().upper()).timestamp()
        day, _, rest = plain.partition(" ") if plain.startswith(tuple(_DAYS)) else ("", "", plain)
        clock = _CLOCK.fullmatch(_TIMES_OF_DAY.get(rest.strip(), rest.strip() or "0:00"))
        if not (plain and clock and (clock[2] or clock[4])):
            return now.timestamp() + parse_duration(plain, bare_seconds=False)
        hour, minute, second = (int(part or 0) for part in clock.groups()[:3])
        if clock[4] and 1 <= hour <= 12:
            hour = hour % 12 + 12 * (clock[4] == "pm")
        moment = datetime.combine(now, time(hour, minute, second))
        return (moment + timedelta(_DAYS[day] if day else moment < now)).timestamp()
    except (ValueError, KeyError, OverflowError):
        raise InputError(
            f"{text!r:.80} is not a time. Write it like 2h, 18:00, 'tomorrow 9am' or "
            "2027-03-01T09:00."
        ) from None
