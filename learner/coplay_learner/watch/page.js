// The page of `coplay watch`. All text from a run enters it as text nodes, and never as markup.
"use strict";

const POLL_MILLISECONDS = 3000;
const MOST_CELLS = 1200;
const MOST_ACTIONS = 100;
const WRAPPED_COLUMNS = 10;
const STOPPED = "The command `coplay watch` has stopped, or the tunnel to it has. " +
  "Start it again, and this page goes on.";
const NO_CHECKPOINT = "This run has no checkpoint yet. Its first episode will appear by itself.";

const byId = (id) => document.getElementById(id);
const saved = JSON.parse(byId("saved").textContent);
const view = {
  overview: null,
  episode: null,
  step: 0,
  agent: 0,
  timer: null,
  isLoading: false,
  hasAsked: false,
  searchFrom: 1,
};

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function format(number) {
  if (number === null || number === undefined) return "";
  return number.toLocaleString("en-US", { maximumFractionDigits: Math.abs(number) < 100 ? 3 : 0 });
}

function say(text, isError = false) {
  byId("message").textContent = text;
  byId("message").hidden = !text;
  byId("message").classList.toggle("error", isError);
}

// Questions to the server

async function ask(path) {
  let reply;
  try {
    reply = await fetch(path);
  } catch {
    throw new Error(STOPPED);
  }
  const answer = await reply.json();
  if (!reply.ok) {
    view.searchFrom = answer.following ?? view.searchFrom;
    throw new Error(`No episode to show: ${answer.error}`);
  }
  return answer;
}

async function refreshOverview() {
  try {
    showOverview(await ask("overview"));
  } catch (error) {
    say(error.message, true);
    return;
  }
  if (byId("message").textContent === STOPPED) say("");
  if (!view.overview.checkpoints.length) say(NO_CHECKPOINT);
  else if (!view.hasAsked) loadEpisode(1);
}

async function loadEpisode(first, wanted = "any") {
  if (saved) {
    showEpisode(saved.episodes[(first - 1) % saved.episodes.length]);
    return;
  }
  if (view.isLoading) return;
  view.hasAsked = true;
  setLoading(true);
  say(wanted === "any" ? "Playing an episode…" : "Searching…");
  const checkpoint = byId("checkpoint").value;
  const query = new URLSearchParams({ checkpoint, first, wanted, greedy: !byId("sampled").checked });
  try {
    showEpisode(await ask(`episode?${query}`));
    say("");
  } catch (error) {
    say(error.message, true);
  }
  setLoading(false);
}

function setLoading(isLoading) {
  view.isLoading = isLoading;
  for (const control of document.querySelectorAll("nav :is(button, select, input)")) {
    control.disabled = isLoading;
  }
}

// The run

function fillSelect(select, options, preferred) {
  const signature = JSON.stringify(options);
  if (select.dataset.signature === signature) return;
  const chosen = select.value || preferred;
  select.dataset.signature = signature;
  select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  if (options.some(([value]) => value === chosen)) select.value = chosen;
}

function showOverview(overview) {
  if (!view.overview) byId("sampled").checked = !overview.isGreedy;
  view.overview = overview;
  document.title = `${overview.name} · Coplay`;
  byId("name").textContent = overview.name;
  const training = overview.isFinished ? "finished" : "not finished";
  const progress = overview.isImported ? "imported" : training;
  byId("summary").textContent = `${overview.algorithm} on ${overview.environment}, ${progress}`;

  const choices = [["latest", "latest"]];
  if (overview.best !== null) choices.push(["best", `best (step ${format(overview.best)})`]);
  for (const steps of overview.checkpoints) choices.push([String(steps), `step ${format(steps)}`]);
  fillSelect(byId("checkpoint"), choices, new URLSearchParams(location.search).get("checkpoint"));

  const names = Object.keys(overview.curves).sort();
  const main = ["eval/won", "eval/return"].map((key) => names.find((name) => name.startsWith(key)));
  fillSelect(byId("metric"), names.map((name) => [name, name]), main[0] ?? main[1]);
  drawCurve();
}

function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  byId("curve").append(made);
}

function drawCurve() {
  const svg = byId("curve");
  svg.replaceChildren();
  const points = view.overview?.curves[byId("metric").value] ?? [];
  if (!points.length) {
    const why = view.overview?.isImported ? "was trained elsewhere" : "has not been evaluated yet";
    shape("text", { x: 0, y: 20 }, `The run ${why}.`);
    return;
  }
  const [left, right, top, bottom] = [52, svg.clientWidth - 8, 16, svg.clientHeight - 20];
  const values = points.map(([, value]) => value);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const lastStep = Math.max(points.at(-1)[0], view.episode?.checkpoint ?? 0, 1);
  const x = (steps) => left + ((right - left) * steps) / lastStep;
  const y = (value) => bottom - (bottom - top) * (high > low ? (value - low) / (high - low) : 0.5);

  for (const value of new Set([low, (low + high) / 2, high])) {
    shape("line", { class: "grid", x1: left, x2: right, y1: y(value), y2: y(value) });
    shape("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, format(value));
  }
  shape("text", { x: left, y: bottom + 16 }, "0");
  shape("text", { x: right, y: bottom + 16, "text-anchor": "end" }, `${format(lastStep)} steps`);
  shape("polyline", { class: "line", points: points.map(([s, v]) => `${x(s)},${y(v)}`).join(" ") });
  for (const [steps, value] of points) shape("circle", { class: "dot", cx: x(steps), cy: y(value), r: 2.5 });
  if (view.episode) {
    const at = x(view.episode.checkpoint);
    shape("line", { class: "shown", x1: at, x2: at, y1: top - 4, y2: bottom });
    const anchor = at > (left + right) / 2 ? "end" : "start";
    shape("text", { x: at, y: top - 7, "text-anchor": anchor }, "the policy shown");
  }
}

// The episode

function showEpisode(episode) {
  view.episode = episode;
  view.searchFrom = episode.number + 1;
  view.agent = Math.min(view.agent, episode.agents.length - 1);
  byId("number").value = episode.number;
  byId("scrub").max = episode.steps.length - 1;
  byId("next-bad").textContent = episode.reportsWins ? "Next loss" : "Worst of the next 20";
  byId("next-good").textContent = episode.reportsWins ? "Next win" : "Best of the next 20";
  byId("no-frame").textContent = episode.whyNoFrames &&
    `There is no picture: ${episode.whyNoFrames} You can still step through what each agent saw and did.`;

  const results = Object.entries(episode.results).map(([key, value]) => `${key} ${format(value)}`);
  byId("results").textContent = results.join(" · ");
  const how = episode.isGreedy ? "its likeliest actions" : "sampled actions";
  const origin = `Episode ${episode.number} of the policy from step ${format(episode.checkpoint)}, with ${how}.`;
  byId("notes").textContent = [origin, ...episode.notes].join(" ");

  byId("agents").replaceChildren(...episode.agents.map((agent, place) => {
    const button = element("button", agent.name);
    button.title = `Team: ${agent.team}`;
    button.onclick = () => {
      view.agent = place;
      showStep(view.step);
    };
    return button;
  }));
  drawCurve();
  showStep(0);
  play();
}

function showStep(place) {
  if (!view.episode?.steps.length) return;
  const { steps, agents } = view.episode;
  view.step = Math.max(0, Math.min(place, steps.length - 1));
  const step = steps[view.step];
  byId("frame").hidden = !step.frame;
  if (step.frame) byId("frame").src = step.frame;
  byId("scrub").value = view.step;
  byId("position").textContent = `step ${view.step} of ${steps.length - 1}`;
  [...byId("agents").children].forEach((button, agent) => {
    button.setAttribute("aria-pressed", agent === view.agent);
    button.classList.toggle("absent", Boolean(step.rewards) && !step.alive[agent]);
  });
  showRewards(steps, step);
  byId("actions").replaceChildren(...actionsOf(agents[view.agent], step));
  byId("observation").replaceChildren(...observationOf(agents[view.agent], step));
}

function play() {
  pause();
  if (!view.episode) return;
  if (view.step >= view.episode.steps.length - 1) showStep(0);
  byId("play").textContent = "Pause";
  view.timer = setInterval(() => {
    showStep(view.step + 1);
    if (view.step >= view.episode.steps.length - 1) pause();
  }, 1000 / byId("speed").value);
}

function pause() {
  clearInterval(view.timer);
  view.timer = null;
  byId("play").textContent = "Play";
}

function goTo(step) {
  pause();
  showStep(step);
}

// The selected agent

function showRewards(steps, step) {
  const sum = (some) => some.reduce((total, each) => total + (each.rewards?.[view.agent] ?? 0), 0);
  const next = step.rewards ? `Reward for this step ${format(step.rewards[view.agent])} · ` : "";
  const totals = `${format(sum(steps.slice(0, view.step)))} so far, of ${format(sum(steps))} in all`;
  byId("rewards").textContent = next + totals;
}

function table(header, rows) {
  const head = element("thead", element("tr", ...header.map((name) => element("th", name))));
  const holder = element("div", element("table", head, element("tbody", ...rows)));
  holder.className = "scroll";
  return holder;
}

function numberCell(number) {
  const cell = element("td", format(number));
  cell.classList.toggle("zero", number === 0);
  return cell;
}

function actionsOf(agent, step) {
  if (!step.rewards) return [element("p", "The episode is over.")];
  if (!step.alive[view.agent]) return [element("p", "This agent is not in the game at this step.")];
  const shown = [];
  const legal = step.legal?.[view.agent] ?? [];
  if (legal.length) shown.push(element("h3", "Legal actions"), choiceTable(agent, step, legal));
  if (agent.actionSize) {
    const numbers = step.numbers[view.agent].slice(0, agent.actionSize).map(format);
    shown.push(element("h3", "Continuous action"), element("p", numbers.join(", ")));
  }
  return shown.length ? shown : [element("p", "This agent waits for its turn.")];
}

function choiceTable(agent, step, legal) {
  const scores = Object.entries(step.scores)
    .map(([name, byAgent]) => [name, byAgent[view.agent]])
    .filter(([, own]) => own[0] !== null);
  const chances = Object.fromEntries(scores).probability;
  const chosen = step.chosen[view.agent];
  let places = [...legal.keys()];
  if (places.length > MOST_ACTIONS) {
    const rank = (place) => (legal[place] === chosen ? 2 : chances?.[place] ?? 0);
    places = places.sort((a, b) => rank(b) - rank(a)).slice(0, MOST_ACTIONS);
  }
  const rows = places.map((place) => {
    const choice = legal[place];
    const name = step.aimedAt[view.agent][choice] ?? agent.choices[choice] ?? `action ${choice}`;
    const row = element("tr", element("td", name), ...scores.map(([, own]) => numberCell(own[place])));
    if (chances) row.append(element("td", Object.assign(element("progress"), { value: chances[place] })));
    row.append(element("td", legal[place] === chosen ? "played" : ""));
    row.classList.toggle("chosen", legal[place] === chosen);
    return row;
  });
  const first = places.length < legal.length ? `${places.length} of ${legal.length}` : "";
  return table([first, ...scores.map(([name]) => name)], rows);
}

function observationOf(agent, step) {
  return agent.parts.flatMap((part, place) => {
    const value = step.observations[view.agent][place];
    if (!value.length) return [];
    const title = element("h3", part.name === "observation" ? "Observation" : `Observation: ${part.name}`);
    if (part.isImage) return [title, Object.assign(element("img"), { src: value, alt: part.name })];
    return [title, ...partTable(part, value)];
  });
}

// A part has a row for each entity. One long row is wrapped, and labelled by its first places.
function partTable(part, numbers) {
  const isWrapped = numbers.length === part.size && part.size > WRAPPED_COLUMNS && !part.columns.length;
  const width = isWrapped ? WRAPPED_COLUMNS : part.size;
  const rows = [];
  let start = 0;
  for (; start < Math.min(numbers.length, MOST_CELLS); start += width) {
    const label = element("th", String(isWrapped ? start : start / width));
    rows.push(element("tr", label, ...numbers.slice(start, start + width).map(numberCell)));
  }
  const columns = part.columns.length ? part.columns : [...Array(width).keys()].map(String);
  const rest = start < numbers.length ? [element("p", `${format(numbers.length - start)} more numbers follow.`)] : [];
  return [table(["", ...columns], rows), ...rest];
}

// Controls

const typedNumber = () => Math.max(1, Math.round(Number(byId("number").value)) || 1);
const togglePlay = () => (view.timer ? pause() : play());

byId("play").onclick = togglePlay;
byId("back").onclick = () => goTo(view.step - 1);
byId("forward").onclick = () => goTo(view.step + 1);
byId("scrub").oninput = (event) => goTo(Number(event.target.value));
byId("speed").onchange = () => view.timer && play();
byId("metric").onchange = drawCurve;
for (const id of ["number", "checkpoint", "sampled"]) byId(id).onchange = () => loadEpisode(typedNumber());
byId("next-episode").onclick = () => loadEpisode((view.episode?.number ?? 0) + 1);
byId("next-bad").onclick = () => loadEpisode(view.searchFrom, view.episode?.reportsWins ? "loss" : "worst");
byId("next-good").onclick = () => loadEpisode(view.searchFrom, view.episode?.reportsWins ? "win" : "best");
window.onresize = drawCurve;
document.onkeydown = (event) => {
  if (event.target.matches("input, select") || event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key === "ArrowLeft") goTo(view.step - 1);
  else if (event.key === "ArrowRight") goTo(view.step + 1);
  else if (event.key === " " && !event.target.matches("button")) togglePlay();
  else return;
  event.preventDefault();
};

if (saved) {
  for (const control of document.querySelectorAll(".live")) control.hidden = true;
  byId("number").max = saved.episodes.length;
  showOverview(saved.overview);
  loadEpisode(1);
} else {
  refreshOverview();
  setInterval(refreshOverview, POLL_MILLISECONDS);
}
