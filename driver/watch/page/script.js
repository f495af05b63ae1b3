// Draws the state that driver/watch/page.cc describes. Its texts come from users, so they enter
// the document only as text nodes.
"use strict";

const POLL_MS = 1000;
const MOST_LABELLED_EXECUTORS = 12;

const byId = (id) => document.getElementById(id);
const color = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS(byId("ring").namespaceURI, tag), attributes, children);
const dot = (tone) => html("span", { class: "dot", "data-tone": tone }, tone);
const row = (tag, cells) => html("tr", {}, ...cells.map((cell) => html(tag, {}, cell)));

function fillTable(id, headings, rows) {
  byId(id).replaceChildren(row("th", headings), ...rows.map((cells) => row("td", cells)));
}

const whole = (x) => Math.round(x).toLocaleString("en");
const percent = (x) => `${(100 * x).toFixed(1)}%`;
const digits = (x) => x.toPrecision(4);
const counted = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;

function clock(seconds) {
  const all = Math.round(seconds);
  const [h, m, s] = [Math.floor(all / 3600), Math.floor(all / 60) % 60, all % 60];
  const two = (n) => String(n).padStart(2, "0");
  return h > 0 ? `${h}:${two(m)}:${two(s)}` : `${m}:${two(s)}`;
}

function replicasOf({ replicas: [begin, end] }) {
  if (end === begin) return "";
  return end === begin + 1 ? `#${begin}` : `#${begin} to #${end - 1}`;
}

// Those that have no plot of their own.
const otherMetrics = (score) =>
  Object.entries(score?.metrics ?? {}).filter(
    ([name, value]) => value != null && name !== "accuracy" && name !== "loss",
  );

function showHeader(state) {
  document.title = `${state.name}: ${state.phase}`;
  byId("name").textContent = state.name;
  byId("subject").textContent = `${state.model} on ${state.data}`;
  byId("phase").textContent = byId("phase").dataset.tone = state.phase;
  byId("error").textContent = state.error;
  byId("error").hidden = !state.error;
  if (state.step === 0) return;

  byId("progress").value = state.step / state.steps;
  const figures = [
    ["epoch", `${state.epoch} / ${state.epochs}`],
    ["step", `${whole(state.step)} / ${whole(state.steps)}`],
    ["trained for", clock(state.seconds)],
    ["samples a second", whole(state.rate)],
    ["loss in this epoch", digits(state.loss)],
  ];
  if (state.phase === "training" && state.rate > 0) {
    const samplesLeft = ((state.steps - state.step) * state.samples) / state.step;
    figures.splice(3, 0, ["time left", clock(samplesLeft / state.rate)]);
  }
  const scores = { validation: state.validations.at(-1), test: state.test };
  for (const [split, score] of Object.entries(scores)) {
    if (score?.accuracy != null) figures.push([`${split} accuracy`, percent(score.accuracy)]);
    else if (score?.loss != null) figures.push([`${split} loss`, digits(score.loss)]);
    for (const [name, value] of otherMetrics(score)) figures.push([`${split} ${name}`, digits(value)]);
  }
  byId("figures").replaceChildren(
    ...figures.map(([name, text]) => html("div", {}, html("dt", {}, name), html("dd", {}, text))),
  );
}

const plots = new Map();

// `options` replace the usual ones, which are for a curve over the steps.
function newPlot(holder, labels, format, options = {}, across = { label: "step", text: whole }) {
  const axis = {
    stroke: color("faint"),
    grid: { stroke: color("line"), width: 1 },
    ticks: { show: false },
  };
  const size = () => ({ width: holder.clientWidth, height: 170 });
  const series = labels.map((label, i) => ({
    label,
    stroke: color(i === 0 ? "blue" : "amber"),
    width: 1.5,
    spanGaps: true,
    points: i === 0 ? {} : { show: true },
    value: (_, y) => (y == null ? "" : format(y)),
  }));
  const plot = new uPlot(
    {
      ...size(),
      series: [{ label: across.label, value: (_, x) => (x == null ? "" : across.text(x)) }, ...series],
      scales: { x: { time: false }, y: { range: (_, low, high) => [Math.min(low, 0), high * 1.05] } },
      axes: [{ ...axis, size: options.scales?.x.time ? 44 : 28, space: 70 }, { ...axis, size: 56 }],
      cursor: { drag: { x: false } },
      ...options,
    },
    [],
    holder,
  );
  new ResizeObserver(() => plot.setSize(size())).observe(holder);
  return plot;
}

// `lines` has the points of each series by its label.
function showPlot(key, lines, format) {
  const tables = Object.values(lines).map((points) => [
    points.map((point) => point.step),
    points.map((point) => point[key]),
  ]);
  const holder = byId(key);
  holder.parentElement.hidden = !tables.some(([, values]) => values.some((y) => y != null));
  if (holder.parentElement.hidden) return;
  if (!plots.has(key)) plots.set(key, newPlot(holder, Object.keys(lines), format));
  plots.get(key).setData(uPlot.join(tables));
}

function showMetric(validations) {
  const [name] = otherMetrics(validations.at(-1))[0] ?? [];
  byId("metric-name").textContent = name ?? "";
  const points = validations.map(({ step, metrics }) => ({ step, metric: metrics[name] }));
  showPlot("metric", { validation: points }, digits);
}

// Each plot has a window, and after it the horizon as it was and as it was forecast.
function showForecasts(forecasts) {
  const all = byId("forecasts");
  all.parentElement.hidden = !forecasts;
  if (!forecasts || all.hasChildNodes()) return;
  const holders = forecasts.map(({ column, series }) => {
    const holder = html("div", {});
    all.append(html("figure", {}, html("figcaption", {}, series ? `${column} of ${series}` : column), holder));
    return holder;
  });
  forecasts.forEach(({ dates, times, truth, forecast }, i) => {
    const date = (seconds) => new Date(1000 * seconds);
    const text = dates ? (x) => date(x).toISOString().slice(0, 16).replace("T", " ") : String;
    const options = { scales: { x: { time: dates } }, tzDate: (x) => uPlot.tzDate(date(x), "UTC") };
    const plot = newPlot(holders[i], ["truth", "forecast"], digits, options, { label: "time", text });
    plot.setData([times, truth, [...Array(times.length - forecast.length).fill(null), ...forecast]]);
  });
}

// A curve in the unit square, beside the diagonal.
function showCurve(id, points, across, up) {
  byId(id).parentElement.hidden = !points;
  if (!points) return;
  byId(id).replaceChildren(
    svg("path", { d: "M0 100H100V0H0V100L100 0", class: "frame" }),
    svg("polyline", { points: points.map(([x, y]) => `${100 * x},${100 - 100 * y}`).join(" ") }),
    svg("text", { x: 50, y: 110 }, across),
    svg("text", { transform: "translate(-6 50) rotate(-90)" }, up),
  );
}

function showSplit(parts) {
  const total = parts.reduce((sum, part) => sum + part.seconds, 0);
  byId("bar").replaceChildren(
    ...parts.map(({ name, seconds }) =>
      html("div", { "data-tone": name, style: `flex: ${seconds / total}` }),
    ),
  );
  fillTable(
    "split",
    ["part", "ms", "share"],
    parts.map(({ name, seconds }) => [
      dot(name),
      (1000 * seconds).toFixed(3),
      percent(seconds / total),
    ]),
  );
}

function showExecutors(executors) {
  const radius = 72;
  const ring = executors.filter(replicasOf);
  const labelled = ring.length <= MOST_LABELLED_EXECUTORS;
  const marks = ring.flatMap((executor, rank) => {
    const angle = (2 * Math.PI * rank) / ring.length;
    const at = (across, up) => ({ x: across * Math.sin(angle), y: -up * Math.cos(angle) });
    const { x, y } = at(radius, radius);
    const r = labelled ? 13 : Math.max(1.5, Math.min(10, 180 / ring.length));
    const title = svg("title", {}, executor.name);
    const mark = svg("circle", { cx: x, cy: y, r, "data-tone": executor.health }, title);
    if (!labelled) return [mark];
    const replicas = svg("text", at(radius + 36, radius + 23), replicasOf(executor));
    return [mark, svg("text", { x, y, class: "id" }, executor.id), replicas];
  });
  byId("ring").replaceChildren(
    svg("circle", { r: radius, class: "track" }),
    svg("text", { y: -8 }, counted(ring.length, "executor")),
    svg("text", { y: 8 }, counted(ring.at(-1)?.replicas[1] ?? 0, "replica")),
    ...marks,
  );
  fillTable(
    "executors",
    ["executor", "replicas", "health"],
    executors.map((executor) => [
      executor.node ? `${executor.name} on ${executor.node}` : executor.name,
      replicasOf(executor),
      dot(executor.health),
    ]),
  );
}

function showTimeline(entries) {
  fillTable(
    "timeline",
    ["time", "", ""],
    entries
      .map(({ time, kind, text }) => [
        new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" }),
        dot(kind),
        text,
      ])
      .reverse(),
  );
}

function showConfusion(test) {
  const table = byId("confusion");
  table.parentElement.hidden = !(test?.matrix || test?.mistakes);
  if (test?.mistakes) fillTable("confusion", ["label", "taken for", "samples"], test.mistakes);
  if (!test?.matrix) return;
  const rows = test.matrix.map((counts, label) => {
    const total = Math.max(1, counts.reduce((a, b) => a + b));
    const cells = counts.map((count, predicted) => {
      // The root brings out rare mistakes.
      const style = `--strength: ${60 * Math.sqrt(count / total)}%`;
      const tone = predicted === label ? "finished" : "loss";
      return html("td", { style, "data-tone": tone }, count ? whole(count) : "");
    });
    const recall = html("th", {}, percent(counts[label] / total));
    return html("tr", {}, html("th", {}, test.classes[label]), ...cells, recall);
  });
  table.replaceChildren(
    html("caption", {}, "A row is a label, and a column is what the model took it for."),
    row("th", ["", ...test.classes, "recall"]),
    ...rows,
  );
}

function show(state) {
  showHeader(state);
  const lines = { training: state.curve, validation: state.validations };
  showPlot("loss", lines, digits);
  showPlot("accuracy", lines, percent);
  showMetric(state.validations);
  showPlot("rate", { training: state.curve }, whole);
  showSplit(state.split);
  showExecutors(state.executors);
  showTimeline(state.timeline);
  const roc = state.test?.roc && [[0, 0], ...state.test.roc];
  showCurve("roc", roc, "false positive rate", "true positive rate");
  showCurve("calibration", state.test?.calibration, "predicted probability", "share of positives");
  showForecasts(state.test?.forecasts);
  showConfusion(state.test);
}

// It keeps asking a silent driver, which Kubernetes may be about to restart.
async function follow(state) {
  show(state);
  while (!["finished", "unfinished"].includes(state.phase)) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    const next = await fetch("state.json")
      .then((answer) => answer.json())
      .catch(() => null);
    byId("silence").hidden = next !== null;
    if (next !== null) show((state = next));
  }
}

follow(JSON.parse(byId("state").textContent));
