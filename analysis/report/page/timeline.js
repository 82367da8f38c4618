// Draws a cell's sample trial when it is asked for: in the page, or in the dialog by #cell-N.
"use strict";

const CALLS = {
  ok: { name: "call", color: "#c3d3e2" },
  refused: { name: "refused", color: "#8fd3bd", pattern: { shape: "/", solidity: 0.15 } },
  failed: { name: "error", color: "#e3a9c9", pattern: { shape: "x", solidity: 0.15 } },
  died: { name: "died", color: "#9aa3ae", pattern: { shape: "\\", solidity: 0.15 } },
  unanswered: { name: "unanswered", color: "#f3d48c", pattern: { shape: ".", solidity: 0.15 } },
  unsupported: { name: "unsupported", color: "#e3e7ec" },
};
const INSTANTS = {
  point: { name: "point", symbol: "line-ns-open", color: "#5d6877", size: 9 },
  emission: { name: "effect", symbol: "circle", color: "#0072B2", size: 11 },
  repeat: { name: "repeated effect", symbol: "diamond", color: "#D55E00", size: 12 },
  absorbed: { name: "dropped for its key", symbol: "diamond-open", color: "#0072B2", size: 11 },
  fault: { name: "fault", symbol: "x", color: "#1c2430", size: 13 },
};
const template = JSON.parse(document.getElementById("template").textContent);
const dialog = document.querySelector("dialog");
const unpacked = new Map();

function samplesOf(chapter) {
  if (!unpacked.has(chapter)) {
    const packed = atob(chapter.querySelector(".samples").textContent);
    const bytes = new Blob([Uint8Array.from(packed, (character) => character.charCodeAt(0))]);
    const text = bytes.stream().pipeThrough(new DecompressionStream("gzip"));
    unpacked.set(chapter, new Response(text).json());
  }
  return unpacked.get(chapter);
}

function plain(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function hoverText({ at, until, lane, what, result }) {
  const when = until === null ? `at ${at} ms` : `${at} to ${until} ms`;
  const lines = result.match(/.{1,70}(\s|$)|.{1,70}/g) ?? [];
  return [`<b>${plain(lane)}</b> ${plain(what)}`, when, ...lines.map(plain)].join("<br>");
}

function drawEvents(plot, events) {
  // Workers in order of their role's first appearance, and by number within a role.
  const role = (lane) => lane.split(/\d/)[0];
  const roles = [...new Set(events.map((event) => role(event.lane)))];
  const lanes = [...new Set(events.map((event) => event.lane))].sort(
    (a, b) =>
      roles.indexOf(role(a)) - roles.indexOf(role(b)) || a.localeCompare(b, "en", { numeric: true }),
  );
  const span = Math.max(0.01, ...events.map((event) => event.until ?? event.at));
  const lanePx = Math.max(14, Math.min(34, 520 / lanes.length));
  const traces = Object.entries({ ...CALLS, ...INSTANTS }).flatMap(([sort, { name, ...marker }]) => {
    const some = events.filter((event) => event.sort === sort);
    if (!some.length) return [];
    const y = some.map((event) => lanes.indexOf(event.lane));
    const at = some.map((event) => event.at);
    const trace = { name, marker, y, hovertext: some.map(hoverText), hoverinfo: "text" };
    if (sort in INSTANTS) return { ...trace, type: "scatter", mode: "markers", x: at, cliponaxis: false };
    return {
      ...trace,
      type: "bar",
      orientation: "h",
      width: 0.62,
      base: at,
      x: some.map((event) => event.until - event.at),
      // The outline keeps a call visible however short it is.
      marker: { ...marker, line: { color: "#8696a7", width: 0.7 },
        pattern: { ...marker.pattern, fillmode: "overlay", fgcolor: "white", fgopacity: 0.8 } },
      text: some.map((event) => (event.until - event.at > span / 9 ? plain(event.what) : "")),
      textposition: "inside",
      insidetextanchor: "start",
      textangle: 0,
      textfont: { size: 11, color: "#1c2430" },
    };
  });
  const height = 110 + lanePx * lanes.length;
  const layout = {
    template,
    height,
    barmode: "overlay",
    showlegend: true,
    xaxis: { title: { text: "ms since the first event" }, range: [-span / 100, span * 1.02] },
    yaxis: {
      tickvals: lanes.map((_, place) => place),
      ticktext: lanes.map((lane) => `${plain(lane)} `),
      range: [lanes.length - 0.4, -0.6],
      fixedrange: true,
    },
  };
  plot.style.height = `${height}px`;
  return Plotly.newPlot(plot, traces, layout, plotOptions("timeline"));
}

function listEvents(body, events) {
  body.replaceChildren();
  for (const { at, until, lane, what, result } of events) {
    const row = body.insertRow();
    for (const text of [at.toFixed(2), until?.toFixed(2), lane, what, result]) {
      row.insertCell().textContent = text;
    }
    row.lastChild.className = "prose";
  }
}

// The page names no path, so that it can be published; opened from disk, it knows where it lies.
function runFolder(chapter) {
  if (location.protocol !== "file:") return "RUN";
  const here = decodeURIComponent(location.pathname).replace(/\/[^/]*$/, "");
  const path = [here, chapter.dataset.folder].filter(Boolean).join("/");
  return /^[\w./-]+$/.test(path) ? path : `'${path.replaceAll("'", "'\\''")}'`;
}

function story({ trial, outcome, outcomes, evidence, left_out }) {
  if (!trial) return `No trial to show: ${evidence}`;
  const cut = left_out ? ` Left out for size: ${left_out} events, which history.jsonl has.` : "";
  return `Trial ${trial}, ${outcome}: ${evidence.replace(/\.$/, "")}. All its trials: ${outcomes}.${cut}`;
}

async function showCell(view, chapter, wanted) {
  const samples = await samplesOf(chapter);
  const cell = Math.max(0, Math.min(samples.length - 1, Math.trunc(wanted) || 0));
  const sample = samples[cell];
  const field = (name) => view.querySelector(`[data-field=${name}]`);
  field("label").textContent = sample.label;
  field("verdict").textContent = sample.verdict;
  field("verdict").className = `tone ${sample.verdict}`;
  field("story").textContent = story(sample);
  field("arguments").textContent = `${runFolder(chapter)} ${sample.trial}${chapter.dataset.replayOptions ?? ""}`;
  field("hint").textContent = chapter.dataset.replayHint ?? "";

  const number = view.querySelector("input");
  number.value = cell;
  number.onchange = () => showCell(view, chapter, number.valueAsNumber);
  for (const button of view.querySelectorAll("[data-step]")) {
    const next = cell + Number(button.dataset.step);
    button.disabled = !(next in samples);
    button.onclick = () => showCell(view, chapter, next);
  }
  if (view.parentNode === dialog) history.replaceState(null, "", `#${chapter.dataset.prefix}cell-${cell}`);

  view.querySelector(".trial").hidden = !sample.trial;
  if (!sample.trial) return;
  const events = sample.events.map(([at, until, lane, sort, what, result]) => (
    { at, until, lane, sort, what, result }
  ));
  listEvents(view.querySelector("tbody"), events);
  await drawEvents(view.querySelector(".plot"), events);
}

function followLink() {
  const [, prefix, cell] = location.hash.match(/^#((?:run\d+-)?)cell-(\d+)$/) ?? [];
  const chapter = cell && document.querySelector(`article[data-prefix="${prefix}"]`);
  if (!chapter) return dialog.close();
  if (!dialog.open) dialog.showModal();
  showCell(dialog.querySelector(".timeline"), chapter, Number(cell));
}

addEventListener("hashchange", followLink);
dialog.addEventListener("close", () => {
  // Forget the link, so that the same one opens the dialog again.
  if (!dialog.open && /cell-\d+$/.test(location.hash)) history.replaceState(null, "", location.href.split("#")[0]);
});
dialog.addEventListener("click", ({ target, clientX, clientY }) => {
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  const outside = clientX < left || clientX > right || clientY < top || clientY > bottom;
  if (target === dialog && outside) dialog.close();
});
for (const view of document.querySelectorAll("article .timeline")) {
  showCell(view, view.closest("article"), Number(view.dataset.cell));
}
followLink();
