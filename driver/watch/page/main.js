// Draws the state that driver/watch/page.cc describes, and follows it until the job ends.

const POLL_MS = 1000;

function showHeader(state) {
  document.title = `${state.name}: ${state.phase}`;
  byId("name").textContent = state.name;
  byId("phase").textContent = state.phase;
  byId("subject").textContent = state.model ? `${state.model} on ${state.data}` : state.data;
  const took = state.ended && `took ${duration((state.ended - state.started) / 1000)}`;
  byId("times").textContent = [state.id, `started ${dateTime(state.started, "long")}`, took]
    .filter(Boolean)
    .join(" · ");
  byId("error").textContent = state.error;
  byId("error").hidden = !state.error;
  for (const id of ["phase", "error", "progress"]) byId(id).dataset.tone = toneOf(state.phase);
}

function scoreFigures(split, score) {
  const figures = otherMetrics(score).map(([name, value]) => [`${split} ${name}`, digits(value)]);
  if (score?.accuracy != null) figures.unshift([`${split} accuracy`, percent(score.accuracy)]);
  else if (score?.loss != null) figures.unshift([`${split} loss`, digits(score.loss)]);
  return figures;
}

function showProgress(state) {
  byId("progress").hidden = byId("figures").hidden = state.step === 0;
  if (state.step === 0) return;
  byId("progress").value = state.step / state.steps;
  const figures = [
    ["epoch", `${whole(state.epoch)} / ${whole(state.epochs)}`],
    ["step", `${whole(state.step)} / ${whole(state.steps)}`],
    ["trained for", duration(state.seconds)],
  ];
  if (state.phase === "training" && state.rate > 0) {
    const samplesLeft = ((state.steps - state.step) * state.samples) / state.step;
    figures.push(["time left", duration(samplesLeft / state.rate)]);
  }
  figures.push(["samples a second", whole(state.rate)]);
  // JSON has null for a loss that has diverged.
  if (state.loss != null) figures.push(["loss in the epoch", digits(state.loss)]);
  const scores = state.test ? ["test", state.test] : ["validation", state.validations.at(-1)];
  figures.push(...scoreFigures(...scores));
  fillList(byId("figures"), figures);
}

function show(state) {
  showHeader(state);
  showProgress(state);
  showCurves(state);
  showTest(state.test);
  showResources(state);
  showExecutors(state);
  showTimeline(state.timeline);
  showRecord(state.record);
}

// It keeps asking a silent driver, which Kubernetes may be about to restart.
async function follow(state) {
  show(state);
  while (!state.ended) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    const next = await fetch("state.json")
      .then((answer) => answer.json())
      .catch(() => null);
    byId("silence").hidden = next !== null;
    if (next !== null) show((state = next));
  }
}

follow(JSON.parse(byId("state").textContent));
