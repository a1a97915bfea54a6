// Keeps a page current without moving anything in it, and sends its buttons' requests.

const SECRET = "evenhand-secret";
const TOOK = "evenhand-milliseconds";
// A page asks again after this many times as long as the server took, so that many can be open.
const REST = 200;
const LONGEST_REST = 60_000;

const view = document.getElementById("view");
const notice = document.getElementById("notice");
const isRelayed = "secret" in document.body.dataset;
let timer, latest = 0, tookBefore = 0, heardAt = isRelayed ? null : new Date(), isNoticeOfSilence = false;

if (document.body.dataset.secret) {
  localStorage.setItem(SECRET, document.body.dataset.secret);
  history.replaceState(null, "", location.href.replace(`/${document.body.dataset.secret}/`, "/"));
}

function ask(address, method = "GET") {
  const headers = isRelayed ? { [SECRET]: localStorage.getItem(SECRET) ?? "" } : {};
  return fetch(address, { method, headers, signal: AbortSignal.timeout(30_000) });
}

function tell(text, isOfSilence = false) {
  notice.textContent = text;
  notice.hidden = !text;
  isNoticeOfSilence = isOfSilence;
}

async function refresh() {
  const turn = ++latest;
  let rest = 1000 * view.dataset.every;
  clearTimeout(timer);
  try {
    // Without a name and a password that the address may hold, which fetch refuses.
    const reply = await ask(location.origin + location.pathname + location.search);
    const text = await reply.text();
    if (turn !== latest) return;
    if ([401, 403].includes(reply.status)) {
      tell(isRelayed ? "Open the address that `evenhand dashboard` printed." : "Your token is no longer valid.", true);
    } else if (reply.status === 422) {
      tell(JSON.parse(text).error, true);
    } else if (reply.status >= 500) {
      throw new Error(text);
    } else {
      show(new DOMParser().parseFromString(text, "text/html"));
      // One slow answer, such as a server's first, says little.
      const took = Number(reply.headers.get(TOOK));
      rest = Math.max(1000 * view.dataset.every, Math.min(REST * Math.min(took, tookBefore), LONGEST_REST));
      tookBefore = took;
    }
  } catch {
    if (turn !== latest) return;
    const last = heardAt ? ` This is what it said at ${heardAt.toLocaleTimeString()}.` : "";
    tell(`The server does not answer.${last} Trying again.`, true);
    rest = 2000;
  }
  timer = setTimeout(refreshIfSeen, rest);
}

function refreshIfSeen() {
  if (!document.hidden) refresh();
}

function show(page) {
  const followed = [...view.querySelectorAll(".log")].filter(isAtItsEnd);
  const known = new Set(view.querySelectorAll(".log"));
  document.title = page.title;
  patch(view, page.getElementById("view"));
  for (const log of view.querySelectorAll(".log")) {
    if (followed.includes(log) || !known.has(log)) log.scrollTop = log.scrollHeight;
  }
  if (!heardAt) settle();
  if (isNoticeOfSilence) tell("");
  heardAt = new Date();
  draw();
}

function settle() {
  if (history.state?.scrolled) scrollTo(0, history.state.scrolled);
  for (const log of view.querySelectorAll(".log")) log.scrollTop = log.scrollHeight;
  const timeline = document.getElementById("timeline");
  if (timeline) timeline.scrollLeft = (timeline.scrollWidth - timeline.clientWidth) / 2;
}

function isAtItsEnd(log) {
  return log.scrollHeight - log.scrollTop - log.clientHeight < 8;
}

// Changes only what differs, so that scrolling, focus, typing and selections stay as they are.
function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data && !isSelected(old)) old.data = fresh.data;
    return;
  }
  const isBeingRead = old.matches(".log") && !isAtItsEnd(old);
  if (isBeingRead || old.matches("input, select:focus")) return;
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old.id === "chart") return;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  patchChildren(old, [...fresh.childNodes]);
}

function patchChildren(parent, freshChildren) {
  const unused = new Map();
  for (const old of parent.childNodes) unused.set(kindOf(old), [...(unused.get(kindOf(old)) ?? []), old]);
  const children = freshChildren.map((fresh) => {
    const old = unused.get(kindOf(fresh))?.shift();
    if (old) patch(old, fresh);
    return old ?? fresh;
  });
  for (const gone of [...unused.values()].flat()) gone.remove();
  // Moving an element takes the focus from it, so the others move round the one that has it.
  let next = null;
  for (const child of children.reverse()) {
    const isInPlace = child.parentNode === parent && child.nextSibling === next;
    if (!isInPlace && !child.contains(document.activeElement)) parent.insertBefore(child, next);
    next = child;
  }
}

function kindOf(node) {
  return `${node.nodeName}#${node.id ?? ""}`;
}

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

let plotly;
async function draw() {
  const chart = document.getElementById("chart");
  if (!chart || chart.drawn === chart.dataset.chart) return;
  plotly ??= new Promise((onload, onerror) => {
    document.head.append(Object.assign(document.createElement("script"), { src: "plotly.js", onload, onerror }));
  }).catch(() => (plotly = null));
  if (!(await plotly)) return;
  chart.drawn = chart.dataset.chart;
  const { times, strips } = JSON.parse(chart.drawn);
  const style = getComputedStyle(chart), grid = style.getPropertyValue("--line");
  const layout = {
    uirevision: "kept",
    font: { family: style.fontFamily, size: 11, color: style.color },
    margin: { l: 44, r: 8, t: 8, b: 42 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: false,
    hovermode: "x",
    xaxis: { type: "date", gridcolor: grid, tickangle: 0, nticks: Math.ceil(chart.clientWidth / 110), anchor: `y${strips.length}` },
    annotations: [],
  };
  const traces = strips.flatMap(({ name, colour, shares }, index) => {
    const top = 1 - index / strips.length, height = 0.68 / strips.length, axis = index ? index + 1 : "";
    const domain = [Math.max(top - 1 / strips.length, 0), top - 1 / strips.length + height];
    layout[`yaxis${axis}`] = { domain, range: [0, 1.05], tickvals: [0, 1], tickformat: ".0%", gridcolor: grid, zeroline: false, fixedrange: true };
    layout.annotations.push({ text: name, xref: "paper", yref: "paper", x: 0, y: domain[1], yanchor: "bottom", showarrow: false });
    // Plotly fills across a gap, so each unbroken stretch is a trace.
    return stretches(shares).map(([first, last]) => ({
      x: times.slice(first, last),
      y: shares.slice(first, last),
      yaxis: `y${axis}`,
      name,
      mode: last - first > 1 ? "lines" : "markers",
      line: { color: colour, width: 1.5, shape: "hv" },
      marker: { color: colour },
      fill: "tozeroy",
      hovertemplate: "%{y:.0%}<extra></extra>",
    }));
  });
  Plotly.react(chart, traces, layout, { responsive: true, displayModeBar: false });
}

function stretches(values) {
  const gaps = values.flatMap((value, index) => (value === null ? [index] : []));
  return [-1, ...gaps].map((gap, index) => [gap + 1, gaps[index] ?? values.length]);
}

view.addEventListener("click", async ({ target }) => {
  const { action, job, question } = target.closest("[data-action]")?.dataset ?? {};
  if (!action || (question && !confirm(question))) return;
  try {
    const { error, ids } = await (await ask(`${action}?id=${job}`, "POST")).json();
    tell(error ?? (ids.length ? "" : `Job ${job} had nothing to ${action}.`));
  } catch {
    tell(`The server did not answer. Job ${job} may be unchanged.`);
  }
  refresh();
});
notice.addEventListener("click", () => tell(""));
document.addEventListener("visibilitychange", refreshIfSeen);
addEventListener("pagehide", () => history.replaceState({ scrolled: scrollY }, ""));

if (isRelayed) {
  refresh();
} else {
  settle();
  draw();
  timer = setTimeout(refreshIfSeen, 1000 * view.dataset.every);
}
