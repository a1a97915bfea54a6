"""What has been used."""

from collections.abc import Iterator

from evenhand.client.calls import Calls
from evenhand.protocol import messages as api
from evenhand.protocol.submissions import in_seconds


class HistoryCalls(Calls):
    def usage(self, *, last: str | float = "30d", user: str | None = None) -> api.Usage:
        """What finished jobs asked for and used: the caller's, or for an admin everyone's."""
        return self._get(api.Usage, "usage", last=in_seconds(last, "last"), user=user)

    def export(self, *, last: str | float | None = None, machines: bool = False) -> Iterator[bytes]:
        """The pieces of a jobs.csv of the finished jobs, or of a machines.csv."""
        route = f"/v1/export/{'machines' if machines else 'jobs'}"
        seconds = None if last is None else in_seconds(last, "last")
        return self._connection.call("GET", route, last=seconds).chunks()
