// Line plots. A legend shows the latest values, or those under the pointer.

const PLOT_HEIGHT = 170;
const LINE_TONES = ["blue", "amber"];
const MOST_MARKED_POINTS = 30;

const fromZero = (_, low, high) => [Math.min(1.05 * low, 0), Math.max(1.05 * high, 0) || 1];
const sinceStart = (_, low, high) => [0, high];

// What an axis measures: `text` writes a value in full, and `tick` for the axis.
const STEPS = {
  label: "step",
  text: (x) => `step ${whole(x)}`,
  tick: (x) => (x % 1 ? "" : brief(x)),
  range: sinceStart,
};
const SECONDS = {
  label: "time since the start",
  text: duration,
  tick: (x) => (x < 60 ? `${brief(x)} s` : clock(x)),
  range: sinceStart,
};
const NUMBER = { text: digits, tick: brief };
const SHARE = { text: percent, tick: (y) => `${brief(100 * y)}%`, range: [0, 1] };
const COUNT = { text: whole, tick: brief };
const MEMORY = { text: mebibytes, tick: mebibytes };

const color = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

function showLegend(plot, { legend, place, labels, across, up }) {
  const [xs, ...lines] = plot.data;
  if (!xs?.length) return;
  const index = plot.cursor.idx ?? xs.length - 1;
  const entries = lines.map((ys, i) => {
    const y = ys.slice(0, index + 1).findLast((value) => value != null);
    const value = html("strong", {}, y == null ? "" : up.text(y));
    return y == null && index === xs.length - 1 ? "" : dot(LINE_TONES[i], labels[i], value);
  });
  legend.replaceChildren(...entries);
  place.textContent = plot.cursor.idx == null ? across.label : across.text(xs[index]);
}

function axisOf({ tick }, options) {
  return {
    stroke: color("faint"),
    font: "12px system-ui, sans-serif",
    grid: { stroke: color("line"), width: 1 },
    ticks: { show: false },
    ...(tick && { values: (_, ticks) => ticks.map(tick) }),
    ...options,
  };
}

function seriesOf(tone) {
  const few = (plot, i) => plot.data[i].filter((y) => y != null).length <= MOST_MARKED_POINTS;
  const stroke = color(tone);
  return { stroke, width: 1.5, spanGaps: true, points: { show: few, size: 4, fill: stroke } };
}

function newPlot(holder, labels, across, up) {
  const legend = html("div", { class: "legend" });
  const place = html("div", { class: "place" });
  const update = (plot) => showLegend(plot, { legend, place, labels, across, up });
  const size = () => ({ width: holder.clientWidth, height: PLOT_HEIGHT });
  const options = {
    ...size(),
    padding: [10, 14, 0, 0],
    series: [{}, ...labels.map((_, i) => seriesOf(LINE_TONES[i]))],
    scales: {
      x: { time: Boolean(across.dates), range: across.range },
      y: { range: up.range ?? fromZero },
    },
    axes: [
      axisOf(across, { size: across.dates ? 40 : 24, space: 60 }),
      axisOf(up, {
        size: (_, ticks) => 10 + 8 * Math.max(0, ...(ticks ?? []).map((tick) => tick.length)),
      }),
    ],
    fmtDate: (template) => uPlot.fmtDate(template.replace("{M}/{D}", "{D} {MMM}")),
    tzDate: (x) => uPlot.tzDate(new Date(1000 * x), "UTC"),
    legend: { show: false },
    cursor: { y: false, drag: { x: false } },
    hooks: { setData: [update], setCursor: [update] },
  };
  holder.append(legend);
  const plot = new uPlot(options, [], holder);
  holder.append(place);
  new ResizeObserver(() => plot.setSize(size())).observe(holder);
  return plot;
}

const plots = new Map();

// `lines` has the [x, y] points of each line, by its label. A card without any is hidden.
function showPlot(id, lines, across, up) {
  const all = Object.values(lines);
  if (
    !showCard(
      id,
      all.flat().some(([, y]) => y != null),
    )
  )
    return;
  if (!plots.has(id)) plots.set(id, newPlot(byId(id), Object.keys(lines), across, up));
  const tables = all.map((points) => [points.map(([x]) => x), points.map(([, y]) => y)]);
  plots.get(id).setData(uPlot.join(tables));
}
