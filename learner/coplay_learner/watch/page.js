// The page of `coplay watch`. All text from a run enters it as text nodes, and never as markup.
"use strict";

const POLL_MILLISECONDS = 3000;
const ADDRESS_MILLISECONDS = 100;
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
  pointed: null, // The index of the figure that the user points at, in the picture or in a table.
  timer: null,
  addressTimer: null,
  isLoading: false,
  pending: null, // A request for an episode, which each poll makes until it is answered.
  searchFrom: {}, // For each kind of search that has found nothing, the episode from which it goes on.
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

// The address holds what is shown, so that a reload or a link comes back to it.

function writeAddress() {
  const { episode } = view;
  if (!episode) return;
  const shown = { run: episode.identity, episode: episode.number, step: view.step, agent: view.agent };
  if (!saved) Object.assign(shown, { checkpoint: byId("checkpoint").value, sampled: !episode.isGreedy });
  if (episode.taskNames.length > 1) shown.task = episode.taskName;
  history.replaceState(null, "", `#${new URLSearchParams(shown)}`);
}

function firstRequest(overview) {
  let given = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (given.run && given.run !== overview.identity) given = {};
  const whole = (text) => Math.max(0, Number.parseInt(text) || 0);
  view.agent = whole(given.agent);
  byId("sampled").checked = given.sampled ? given.sampled === "true" : !overview.isGreedy;
  if (given.checkpoint) byId("checkpoint").value = given.checkpoint;
  return {
    first: whole(given.episode) || 1,
    step: given.step === undefined ? undefined : whole(given.step),
    checkpoint: given.checkpoint,
    task: given.task,
  };
}

// Questions to the server

// Returns the server's answer, which has `error` if it refuses. It throws if there is none.
async function ask(path) {
  const answer = await (await fetch(path)).json();
  if (view.overview && answer.identity && answer.identity !== view.overview.identity) {
    location.reload(); // Another run is now watched on this port.
    return new Promise(() => {});
  }
  return answer;
}

async function poll() {
  const overview = await ask("overview").catch(() => ({ error: STOPPED }));
  if (overview.error) {
    say(overview.error, true);
    return;
  }
  if (byId("message").textContent === STOPPED) say("");
  showOverview(overview);
  if (!overview.checkpoints.length) say(NO_CHECKPOINT);
  else if (view.pending) loadEpisode(view.pending);
}

// Shows the wanted episode from number `first` on. With a `step`, it is paused there.
async function loadEpisode(request) {
  const { first, wanted = "any", step } = request;
  if (saved) {
    showEpisode(saved.episodes[(first - 1) % saved.episodes.length], step);
    return;
  }
  if (view.isLoading) return;
  setLoading(true);
  if (!byId("message").matches(".error") || request !== view.pending) {
    say(wanted === "any" ? "Playing an episode…" : "Searching…");
  }
  const query = new URLSearchParams({
    first,
    wanted,
    checkpoint: request.checkpoint ?? (byId("checkpoint").value || "latest"),
    task: request.task ?? byId("task").value,
    greedy: !byId("sampled").checked,
  });
  const answer = await ask(`episode?${query}`).catch(() => null);
  view.pending = !answer || (answer.error && !view.episode) ? request : null;
  if (!answer) {
    say(STOPPED, true);
  } else if (answer.error) {
    if (answer.following) view.searchFrom[wanted] = answer.following;
    say(`No episode to show: ${answer.error}`, true);
  } else {
    showEpisode(answer, step);
    say("");
  }
  setLoading(false);
}

function search(wanted) {
  loadEpisode({ first: view.searchFrom[wanted] ?? (view.episode?.number ?? 0) + 1, wanted });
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
  const isFirst = !view.overview;
  view.overview = overview;
  document.title = `${overview.name} · Coplay`;
  byId("name").textContent = overview.name;
  const training = overview.isFinished ? "finished" : "not finished";
  const progress = overview.isImported ? "imported" : training;
  byId("summary").textContent = `${overview.algorithm} on ${overview.trainedOn}, ${progress}`;
  const isElsewhere = overview.environment !== overview.trainedOn;
  if (isElsewhere) byId("summary").append(`. Here it plays ${overview.environment}`);
  byId("curve-title").textContent = isElsewhere ? `Learning curve on ${overview.trainedOn}` : "Learning curve";

  const choices = [["latest", "latest"]];
  if (overview.best !== null) choices.push(["best", `best (step ${format(overview.best)})`]);
  for (const steps of overview.checkpoints) choices.push([String(steps), `step ${format(steps)}`]);
  fillSelect(byId("checkpoint"), choices);

  const names = Object.keys(overview.curves).sort();
  fillSelect(byId("metric"), names.map((name) => [name, name]), overview.mainCurve);
  showCurve();
  if (isFirst) view.pending = firstRequest(overview);
}

function showCurve() {
  const { overview, episode } = view;
  const why = overview?.isImported ? "was trained elsewhere" : "has not been evaluated yet";
  const points = overview?.curves[byId("metric").value] ?? [];
  drawCurve(byId("curve"), points, episode?.checkpoint, `The run ${why}.`);
}

// The episode

function showEpisode(episode, step) {
  view.episode = episode;
  view.searchFrom = {};
  view.pointed = null;
  view.agent = Math.min(view.agent, episode.agents.length - 1);
  byId("number").value = episode.number;
  fillSelect(byId("task"), episode.taskNames.map((name) => [name, name]), episode.taskName);
  byId("task-choice").hidden = Boolean(saved) || episode.taskNames.length < 2;
  byId("scrub").max = episode.steps.length - 1;
  byId("next-bad").textContent = episode.reportsWins ? "Next loss" : "Worst of the next 20";
  byId("next-good").textContent = episode.reportsWins ? "Next win" : "Best of the next 20";
  byId("no-frame").textContent = episode.whyNoFrames &&
    `There is no picture: ${episode.whyNoFrames} You can still step through what each agent saw and did.`;

  const results = Object.entries(episode.results).map(([key, value]) => `${key} ${format(value)}`);
  byId("results").textContent = results.join(" · ");
  const how = episode.isGreedy ? "its likeliest actions" : "sampled actions";
  const policy = `the policy from step ${format(episode.checkpoint)}`;
  const origin = `Episode ${episode.number} of ${policy}, on ${episode.taskName}, with ${how}.`;
  byId("notes").textContent = [origin, ...episode.notes].join(" ");

  byId("agents").replaceChildren(...episode.agents.map((agent, place) => {
    const button = element("button", agent.name);
    button.title = `Team: ${agent.team}`;
    button.onclick = () => select(place);
    return button;
  }));
  showCurve();
  goTo(step ?? 0);
  if (step === undefined) play();
  writeAddress();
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
  showMarks();
  // Browsers refuse to change the address as often as steps may change.
  clearTimeout(view.addressTimer);
  view.addressTimer = setTimeout(writeAddress, ADDRESS_MILLISECONDS);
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

// The picture's figures

const figuresNow = () => view.episode?.steps[view.step]?.figures ?? [];
const ownFigure = () => figuresNow().find(({ name }) => name === view.episode.agents[view.agent].name);

function select(agent) {
  view.agent = agent;
  view.pointed = null;
  showStep(view.step);
  const [list, button] = [byId("agents"), byId("agents").children[agent]];
  list.scrollTop = button.offsetTop - list.clientHeight / 2;
}

function pointAt(index) {
  view.pointed = index;
  showMarks();
}

// Makes a table's row stand for a figure. A finger's mark stays, as it cannot hover.
function linkRow(row, index) {
  if (index === undefined) return row;
  row.dataset.figure = index;
  row.onpointerenter = () => pointAt(index);
  row.onpointerleave = (event) => event.pointerType === "mouse" && pointAt(null);
  return row;
}

function nameOfChoice(agent, choice) {
  const { verb, target } = ownFigure()?.choices?.[choice] ?? {};
  if (verb) return `${verb} ${figuresNow()[target].name}`;
  return agent.choices[choice] ?? `action ${choice}`;
}

function numbersOf(agent, step) {
  const numbers = step.numbers[view.agent].slice(0, agent.actionSize);
  return numbers.map((number, place) => `${agent.actionColumns[place] ?? ""} ${format(number)}`.trim()).join(", ");
}

// Returns the selected agent's action at this step: in words, and as a gesture if it has one.
function actionNow(agent, step) {
  if (!step.rewards || !step.alive[view.agent]) return {};
  if (step.legal?.[view.agent].length) {
    const choice = step.chosen[view.agent];
    return { words: nameOfChoice(agent, choice), gesture: ownFigure()?.choices?.[choice] };
  }
  if (!agent.actionSize) return {};
  const gestures = ownFigure()?.numbers ?? [];
  const sum = (axis) => gestures.reduce((total, own, at) => total + (own[axis] ?? 0) * step.numbers[view.agent][at], 0);
  return { words: numbersOf(agent, step), gesture: { dx: sum("dx"), dy: sum("dy") } };
}

function showMarks() {
  const step = view.episode?.steps[view.step];
  if (!step) return;
  const agent = view.episode.agents[view.agent];
  const { words, gesture } = actionNow(agent, step);
  const pointed = figuresNow()[view.pointed];
  drawMarks(byId("marks"), figuresNow(), ownFigure(), gesture, pointed);
  byId("selected-name").textContent = words ? `${agent.name}: ${words}` : agent.name;
  byId("pointed-name").textContent = pointed?.name ?? "";
  for (const row of document.querySelectorAll("tr[data-figure]")) {
    row.classList.toggle("pointed", Number(row.dataset.figure) === view.pointed);
  }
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
  if (agent.actionSize) shown.push(element("h3", "Continuous action"), element("p", numbersOf(agent, step)));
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
    const name = nameOfChoice(agent, choice);
    const row = element("tr", element("td", name), ...scores.map(([, own]) => numberCell(own[place])));
    if (chances) row.append(element("td", Object.assign(element("progress"), { value: chances[place] })));
    row.append(element("td", legal[place] === chosen ? "played" : ""));
    row.classList.toggle("chosen", legal[place] === chosen);
    return linkRow(row, ownFigure()?.choices?.[choice]?.target);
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
  const listed = ownFigure()?.rows?.[part.name];
  const shown = listed && (listed.indices ?? []);
  const rows = [];
  let start = 0;
  for (; start < Math.min(numbers.length, MOST_CELLS); start += width) {
    const figure = isWrapped ? undefined : shown?.[start / width];
    const place = shown ? "" : String(isWrapped ? start : start / width);
    const label = element("th", figuresNow()[figure]?.name ?? place);
    rows.push(linkRow(element("tr", label, ...numbers.slice(start, start + width).map(numberCell)), figure));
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
byId("metric").onchange = showCurve;
byId("number").onchange = () => loadEpisode({ first: typedNumber() });
byId("task").onchange = () => loadEpisode({ first: 1 });
for (const id of ["checkpoint", "sampled"]) {
  byId(id).onchange = () => loadEpisode({ first: typedNumber(), step: view.timer ? undefined : view.step });
}
byId("next-episode").onclick = () => search("any");
byId("next-bad").onclick = () => search(view.episode?.reportsWins ? "loss" : "worst");
byId("next-good").onclick = () => search(view.episode?.reportsWins ? "win" : "best");

const pickedBy = (event) => figureAt(byId("marks"), figuresNow(), event);
byId("marks").onpointermove = (event) => pointAt(pickedBy(event));
byId("marks").onpointerleave = (event) => event.pointerType === "mouse" && pointAt(null);
byId("marks").onclick = (event) => {
  const picked = pickedBy(event);
  const agent = view.episode?.agents.findIndex(({ name }) => name === figuresNow()[picked]?.name);
  if (agent >= 0) select(agent);
  else pointAt(picked);
};
new ResizeObserver(showMarks).observe(byId("screen"));
new ResizeObserver(showCurve).observe(byId("side"));

// The space bar pauses, whichever button was clicked last. Enter still presses that button.
const isTyping = (event) => event.target.matches("input:not([type=range]), select");
document.onkeydown = (event) => {
  if (isTyping(event) || event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key === "ArrowLeft") goTo(view.step - 1);
  else if (event.key === "ArrowRight") goTo(view.step + 1);
  else if (event.key === " ") togglePlay();
  else return;
  event.preventDefault();
};
document.onkeyup = (event) => {
  if (event.key === " " && !isTyping(event)) event.preventDefault();
};

if (saved) {
  for (const control of document.querySelectorAll(".live")) control.hidden = true;
  byId("number").max = saved.episodes.length;
  showOverview(saved.overview);
  loadEpisode(view.pending);
} else {
  poll();
  setInterval(poll, POLL_MILLISECONDS);
}
