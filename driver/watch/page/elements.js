// Elements and numbers. The state's texts come from users, so they enter the document only as text
// nodes.

const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS(byId("roc").namespaceURI, tag), attributes, children);

// For the phases of a job, the states of executors and the kinds of incidents. Any other is grey.
const TONES = {
  training: "blue",
  evaluating: "blue",
  finished: "green",
  join: "green",
  slow: "amber",
  waiting: "amber",
  cancelled: "amber",
  failed: "red",
  loss: "red",
};
const toneOf = (state) => TONES[state] ?? "grey";
const dot = (tone, ...children) => html("span", { class: "dot", "data-tone": tone }, ...children);

// Shows or hides the card around an element. Returns whether it is shown.
function showCard(id, shown) {
  byId(id).closest("section").hidden = !shown;
  return Boolean(shown);
}

// The last `numbers` cells are aligned to the right.
function row(tag, cells, numbers = 0) {
  const attributes = (i) => (i < cells.length - numbers ? {} : { class: "number" });
  return html("tr", {}, ...cells.map((cell, i) => html(tag, attributes(i), cell)));
}

function fillTable(table, headings, rows, numbers = 0) {
  table.replaceChildren(
    row("th", headings, numbers),
    ...rows.map((cells) => row("td", cells, numbers)),
  );
  return table;
}

function fillList(list, pairs) {
  const entry = ([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value));
  list.replaceChildren(...pairs.map(entry));
}

const whole = (x) => Math.round(x).toLocaleString("en");
const percent = (x) => `${(100 * x).toFixed(1)}%`;
const counted = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;
const MIB = 2 ** 20;
const mebibytes = (x) => `${whole(x)} MiB`;

function digits(x) {
  const size = Math.abs(x);
  if (size > 0 && size < 1e-4) return x.toExponential(3);
  return size >= 1000 && size < 1e9 ? whole(x) : x.toPrecision(4);
}

// As short as an axis needs it.
function brief(x) {
  const size = Math.abs(x);
  if (size > 0 && (size < 1e-3 || size >= 1e15)) return Number(x.toPrecision(3)).toExponential();
  return x.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 4 });
}

function clock(seconds) {
  const all = Math.round(seconds);
  const [h, m, s] = [Math.floor(all / 3600), Math.floor(all / 60) % 60, all % 60];
  const two = (n) => String(n).padStart(2, "0");
  return h > 0 ? `${h}:${two(m)}:${two(s)}` : `${m}:${two(s)}`;
}

const duration = (seconds) =>
  seconds < 59.95 ? `${seconds.toFixed(seconds < 1 ? 2 : 1)} s` : clock(seconds);
const dateTime = (millis, timeStyle = "medium") =>
  new Date(millis).toLocaleString("en-GB", { dateStyle: "medium", timeStyle });
