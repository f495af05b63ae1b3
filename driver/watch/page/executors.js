// How the executors do: their speed and memory, who they are, and what has happened to them.

const MOST_IN_ONE_TABLE = 10;

function showSplit(parts) {
  if (!showCard("split", parts.length)) return;
  const total = parts.reduce((sum, part) => sum + part.seconds, 0);
  byId("bar").replaceChildren(
    ...parts.map(({ name, seconds }) =>
      html("div", { "data-tone": name, style: `flex: ${seconds / total}` }),
    ),
  );
  const cells = ({ name, seconds }) => [
    dot(name, name),
    (1000 * seconds).toFixed(3),
    percent(seconds / total),
  ];
  fillTable(byId("split"), ["part", "ms", "share"], parts.map(cells), 2);
}

function showResources({ curve, memory, split }) {
  showPlot("rate", { "all executors": overSteps(curve, "rate") }, STEPS, COUNT);
  const overTime = (key) => memory.map((sample) => [sample.seconds, sample[key] / MIB]);
  showPlot("memory", { mean: overTime("mean"), largest: overTime("largest") }, SECONDS, MEMORY);
  showSplit(split);
}

function replicasOf({ replicas: [begin, end] }) {
  if (end === begin) return "";
  return end === begin + 1 ? `#${begin}` : `#${begin} to #${end - 1}`;
}

// The names of pods and nodes are long, and differ at their ends. The pointer shows them whole.
const ending = (name, length) =>
  html("span", { title: name }, name.length > length ? `…${name.slice(1 - length)}` : name);

function showCensus(executors, cores) {
  const counts = new Map();
  for (const { state } of executors) counts.set(state, (counts.get(state) ?? 0) + 1);
  const nodes = new Set(executors.map(({ node }) => node).filter(Boolean));
  const size = `${counted(executors.length, "executor")} of ${counted(cores, "core")}`;
  byId("census").replaceChildren(
    html("span", {}, nodes.size ? `${size} on ${counted(nodes.size, "node")}` : size),
    ...[...counts].map(([state, count]) => dot(toneOf(state), `${count} ${state}`)),
  );
}

function showExecutors({ executors, executor_cores }) {
  if (!showCard("executors", executors.length)) return;
  showCensus(executors, executor_cores);
  const onNodes = executors.some(({ node }) => node);
  const headings = ["executor", "state", ...(onNodes ? ["node"] : []), "replicas", "memory"];
  const rows = executors.map((executor) => [
    ending(executor.name, 15),
    dot(toneOf(executor.state), executor.state),
    ...(onNodes ? [ending(executor.node, 18)] : []),
    replicasOf(executor),
    executor.memory ? mebibytes(executor.memory / MIB) : "",
  ]);
  const many = rows.length > MOST_IN_ONE_TABLE;
  const half = Math.ceil(rows.length / 2);
  const tables = many ? [rows.slice(0, half), rows.slice(half)] : [rows];
  byId("executors").closest("section").classList.toggle("wide", many);
  byId("executors").replaceChildren(
    ...tables.map((part) => fillTable(html("table", {}), headings, part, 2)),
  );
}

function showTimeline(entries) {
  if (!showCard("timeline", entries.length)) return;
  const rows = entries.map(({ time, kind, text }) =>
    row("td", [html("span", { class: "faint" }, dateTime(time)), dot(toneOf(kind), kind), text]),
  );
  byId("timeline").replaceChildren(...rows.reverse());
}
