// How well the model does: its curves in training, and its results on the test split.

// Those that have no plot of their own.
const otherMetrics = (score) =>
  Object.entries(score?.metrics ?? {}).filter(
    ([name, value]) => value != null && name !== "accuracy" && name !== "loss",
  );

const overSteps = (points, key) => points.map((point) => [point.step, point[key]]);

function showCurves({ curve, validations }) {
  const both = (key) => ({
    training: overSteps(curve, key),
    validation: overSteps(validations, key),
  });
  showPlot("loss", both("loss"), STEPS, NUMBER);
  showPlot("accuracy", both("accuracy"), STEPS, SHARE);
  showPlot("learning_rate", { rate: overSteps(curve, "learning_rate") }, STEPS, NUMBER);

  const [name] = otherMetrics(validations.at(-1))[0] ?? [];
  byId("metric-name").textContent = name ?? "";
  const points = validations.map(({ step, metrics }) => [step, metrics[name]]);
  showPlot("metric", { [name]: points }, STEPS, NUMBER);
}

// Each plot has a window, and after it the horizon as it was and as it was forecast.
function showForecasts(forecasts) {
  if (!showCard("forecasts", forecasts)) return;
  const holders = forecasts.map(({ column, series }) => {
    const holder = html("div", {});
    const caption = html("figcaption", {}, series ? `${column} of ${series}` : column);
    byId("forecasts").append(html("figure", {}, caption, holder));
    return holder;
  });
  const dateText = (x) => new Date(1000 * x).toISOString().slice(0, 16).replace("T", " ");
  const aroundValues = (_, low, high) => uPlot.rangeNum(low, high, 0.1, true);
  forecasts.forEach(({ dates, times, truth, forecast }, i) => {
    const across = { label: "time", dates, text: dates ? dateText : String };
    const plot = newPlot(holders[i], ["truth", "forecast"], across, {
      ...NUMBER,
      range: aroundValues,
    });
    plot.setData([
      times,
      truth,
      [...Array(times.length - forecast.length).fill(null), ...forecast],
    ]);
  });
}

// A curve in the unit square, beside the diagonal.
function showUnitCurve(id, points, across, up) {
  if (!showCard(id, points)) return;
  byId(id).replaceChildren(
    svg("path", { d: "M0 100H100V0H0V100L100 0", class: "frame" }),
    svg("polyline", { points: points.map(([x, y]) => `${100 * x},${100 - 100 * y}`).join(" ") }),
    svg("text", { x: -4, y: 108 }, "0"),
    svg("text", { x: 100, y: 108 }, "1"),
    svg("text", { x: -4, y: 3 }, "1"),
    svg("text", { x: 50, y: 110 }, across),
    svg("text", { transform: "translate(-6 50) rotate(-90)" }, up),
  );
}

function matrixRow(name, counts, label) {
  const total = Math.max(
    1,
    counts.reduce((a, b) => a + b),
  );
  const cells = counts.map((count, predicted) => {
    // The root brings out rare mistakes.
    const style = `--strength: ${55 * Math.sqrt(count / total)}%`;
    const tone = predicted === label ? "green" : "red";
    return html("td", { style, "data-tone": tone }, count ? whole(count) : "");
  });
  return html(
    "tr",
    {},
    html("th", {}, name),
    ...cells,
    html("th", {}, percent(counts[label] / total)),
  );
}

function showConfusion(test) {
  if (!showCard("confusion", test?.matrix ?? test?.mistakes)) return;
  const table = byId("confusion");
  byId("matrix-key").hidden = !test.matrix;
  if (test.mistakes) {
    fillTable(table, ["label", "taken for", "samples"], test.mistakes, 1);
    return;
  }
  table.className = "matrix";
  table.replaceChildren(
    row("th", ["", ...test.classes, "recall"]),
    ...test.matrix.map((counts, label) => matrixRow(test.classes[label], counts, label)),
  );
}

function showTest(test) {
  showUnitCurve(
    "roc",
    test?.roc && [[0, 0], ...test.roc],
    "false positive rate",
    "true positive rate",
  );
  showUnitCurve("calibration", test?.calibration, "predicted probability", "share of positives");
  showForecasts(test?.forecasts);
  showConfusion(test);
}
