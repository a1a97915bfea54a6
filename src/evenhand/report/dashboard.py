"""The server's read-only page."""

import time
from collections import defaultdict
from collections.abc import Mapping

from evenhand.protocol.cluster import Machines, Shares
from evenhand.protocol.market import Prices
from evenhand.protocol.messages import Overview, WhyReply
from evenhand.report import live
from evenhand.report.credits import price_table
from evenhand.report.page import Chart, Section, axis, line, render_page
from evenhand.report.queue import amounts, job_table

Samples = Mapping[float, Mapping[str, float]]
"""Each user's share at each time."""

_CHARTED_USERS = 16


def render_dashboard(
    machines: Machines,
    queue: Overview,
    shares: Shares,
    samples: Samples,
    why: WhyReply | str | None,
    prices: Prices,
) -> str:
    note = "The fraction of their dominant resource that each user held, over the last week."
    return render_page(
        "dashboard.html",
        [Section("Shares over time", note, [_shares_chart(samples)])],
        summary_line=f"{amounts(shares.capacity)}, shared by the policy {shares.policy}.",
        why=live.why_lines(why) if isinstance(why, WhyReply) else why and [why],
        machines=live.machine_table(machines.machines),
        warnings=live.machine_warnings(machines.machines),
        jobs=job_table(queue.jobs, queue.alike),
        ids=[job.id for job in queue.jobs],
        more=queue.more,
        prices=prices.machines and price_table(prices.machines),
        shares=live.share_table(shares),
    )


def _shares_chart(samples: Samples) -> Chart:
    times = sorted(samples)
    totals: defaultdict[str, float] = defaultdict(float)
    for shares in samples.values():
        for user, share in shares.items():
            totals[user] += share
    users = sorted(sorted(totals, key=lambda user: -totals[user])[:_CHARTED_USERS])
    dates = [time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(each)) for each in times]
    traces = [
        line(user, index, (), (samples[each].get(user, 0) for each in times))
        | {"x": dates, "mode": "lines+markers" if len(times) < 60 else "lines"}
        for index, user in enumerate(users)
    ]
    y = axis("share", tickformat=".0%", rangemode="tozero")
    return Chart("Dominant share", traces, axis("the server's time", type="date"), y)
