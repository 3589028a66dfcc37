// Whatever the server sends may be a user's text, so it only ever becomes a text node.

/**
 * @typedef {{role: string, name: string, detail: string, inputs: number[], rate: number | null}} Step
 * @typedef {{time: number, rate: number, lag: number | null}} Point
 * @typedef {{frontier: number | null, complete: number, open: number, lastStarts: number[],
 *     incomplete: boolean}} Batches
 * @typedef {{name: string, keyType: string, batches: Batches | null}} Store
 * @typedef {{spout: string, source: string, partition: number, offset: number, reason: string,
 *     payload: string}} Letter
 * @typedef {{key: unknown, window?: string, value: unknown}} Total
 * @typedef {object} State
 * @property {string} deployment
 * @property {"starting" | "standby" | "owner"} phase
 * @property {string | null} problem Why the ledger or a store could not be read.
 * @property {number} epoch
 * @property {number | null} lag
 * @property {number | null} watermark
 * @property {number | null} records
 * @property {number | null} deadLetters
 * @property {Record<string, number> | null} counters
 * @property {Step[]} steps
 * @property {Point[]} history Newest first.
 * @property {Store[]} stores
 */

const REFRESH_MS = 1000;
const PATIENCE_MS = 15000;
/** Letters are applied after they are counted, and then cached, so they are asked for a while longer. */
const LETTERS_SETTLE_MS = 15000;
const TOTALS_SHOWN = 200;
const PHASES = { starting: "starting", standby: "standing by", owner: "running" };

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} type
 */
function find(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no #${id}`);
  return found;
}

/** @param {string} id */
const part = (id) => find(id, HTMLElement);

/** @type {(tag: string, className: string, ...children: (Node | string)[]) => HTMLElement} */
function html(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/** @type {(tag: string, attributes: Record<string, string | number>, ...children: (Node | string)[]) => SVGElement} */
function svg(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children);
  return made;
}

/** Leaves equal content alone, so that a selection or a tooltip outlives a refresh.
 * @type {(parent: Element, children: Element[]) => void} */
function fill(parent, children) {
  const same = parent.children.length === children.length && children.every((it, at) => it.isEqualNode(parent.children[at]));
  if (!same) parent.replaceChildren(...children);
}

/** @param {number | null} count */
const whole = (count) => (count === null ? "–" : Math.round(count).toLocaleString("en"));
/** @param {number} count */
const brief = (count) => count.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
/** @param {number} millis */
const utc = (millis) => new Date(millis).toJSON()?.replace("T", " ").replace(/\.\d+Z/, "") ?? "–";
/** @param {unknown} error */
const messageOf = (error) => (error instanceof Error ? error.message : String(error));

class NeedsToken extends Error {}

/** @type {(path: string, reviver?: typeof keepDigits) => Promise<unknown>} */
async function ask(path, reviver) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { authorization: `Bearer ${token}` } : undefined;
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.status === 401) throw new NeedsToken(token ? "That is not the token." : "");
  const answer = JSON.parse(await response.text(), reviver);
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

/** A total may have more digits than a JavaScript number.
 * @type {(name: string, value: unknown, context?: {source?: string}) => unknown} */
function keepDigits(_, value, context) {
  const { rawJSON } = /** @type {JSON & {rawJSON?: (text: string) => unknown}} */ (JSON);
  return typeof value === "number" && context?.source && rawJSON ? rawJSON(context.source) : value;
}

/** @param {State} state */
function showFigures({ phase, history, lag, watermark, records, deadLetters, counters }) {
  const [day, time = day] = watermark === null ? ["–"] : utc(watermark).split(" ");
  const figures = [
    ["Records a second", whole(phase === "owner" ? (history[0]?.rate ?? null) : null)],
    ["Records in all", whole(records)],
    ["Lag", whole(lag)],
    [watermark === null ? "Watermark" : `Watermark, ${day} UTC`, time],
    ["Dead letters", whole(deadLetters)],
    ...Object.entries(counters ?? {}).map(([name, count]) => [name, whole(count)]),
  ];
  fill(part("figures"), figures.map(([name, value]) => html("div", "card", html("dt", "quiet", name), html("dd", "", value))));
}

/** Puts each step one column after its inputs, the ends in the last, and each branch in a row of its own.
 * @param {Step[]} steps */
function arrange(steps) {
  const cells = steps.map(() => ({ column: 0, row: -1 }));
  for (const _ of steps) {
    steps.forEach(({ inputs }, at) => (cells[at].column = Math.max(0, ...inputs.map((from) => cells[from].column + 1))));
  }
  const last = Math.max(...cells.map(({ column }) => column));
  cells.forEach((cell, at) => steps.some(({ inputs }) => inputs.includes(at)) || (cell.column = last));
  let rows = 0;
  /** @param {number} at */
  const place = (at) => {
    cells[at].row = rows;
    steps.forEach(({ inputs }, to) => inputs.includes(at) && cells[to].row < 0 && place(to));
    rows = Math.max(rows, cells[at].row + 1);
  };
  steps.forEach(({ inputs }, at) => inputs.length === 0 && place(at));
  return { cells, rows };
}

/** @param {Step[]} steps */
function showGraph(steps) {
  const [gap, rowHeight, letterWidth, longest] = [48, 76, 7.4, 30];
  /** @param {string} text */
  const clip = (text) => (text.length > longest ? `${text.slice(0, longest - 1)}…` : text);
  const { cells, rows } = arrange(steps);
  const boxes = steps.map(({ role, name, detail, rate }, at) => {
    const lines = [["name", clip(name)], ["quiet", clip(role === "operator" ? detail : detail || role)]].filter(([, text]) => text);
    const width = Math.max(role === "operator" ? 70 : 150, ...lines.map(([, text]) => text.length * letterWidth + 24));
    const unit = { spout: "records", store: "pairs" }[role] ?? "messages";
    if (rate !== null) lines.push(["rate", `${brief(rate)} ${unit}/s`]);
    return { lines, width, height: lines.length * 17 + 14, x: 0, y: (cells[at].row + 0.5) * rowHeight };
  });
  let right = 1;
  for (let column = 0; cells.some((cell) => cell.column === column); column++) {
    const members = boxes.filter((_, at) => cells[at].column === column);
    const width = Math.max(...members.map((box) => box.width));
    for (const box of members) Object.assign(box, { x: right + width / 2, width });
    right += width + gap;
  }
  const edges = steps.flatMap(({ inputs }, at) => inputs.map((input) => {
    const [from, to] = [boxes[input], boxes[at]];
    const [start, end] = [from.x + from.width / 2, to.x - to.width / 2];
    // A branch leaves its row at once, and a merge keeps to its own for as long as it can.
    const turn = to.y > from.y ? start : end - gap;
    const bend = `H${turn} C${turn + gap / 2},${from.y} ${turn + gap / 4},${to.y} ${turn + gap - 8},${to.y}`;
    return svg("path", { d: `M${start},${from.y} ${bend} H${end - 1} m-5,-4 l5,4 l-5,4` });
  }));
  const nodes = boxes.map(({ lines, width, height, x, y }, at) => svg(
    "g", { class: steps[at].role },
    svg("title", {}, `${steps[at].role} ${steps[at].name} ${steps[at].detail}`),
    svg("rect", { x: x - width / 2, y: y - height / 2, width, height, rx: 8 }),
    ...lines.map(([kind, text], line) => svg("text", { class: kind, x, y: y - height / 2 + 20 + line * 17 }, text)),
  ));
  const graph = find("graph", SVGSVGElement);
  const width = right - gap + 1;
  graph.setAttribute("viewBox", `0 0 ${width} ${rows * rowHeight}`);
  // A wide graph shrinks a little, and then scrolls.
  graph.style.width = `clamp(${width * 0.75}px, 100%, ${width}px)`;
  fill(graph, [...edges, ...nodes]);
}

/** @type {(id: string, history: Point[], valueOf: (point: Point) => number | null) => void} */
function showChart(id, history, valueOf) {
  const chart = find(id, SVGSVGElement);
  const [left, right, top, bottom] = [44, chart.clientWidth, 8, chart.clientHeight - 20];
  const points = history.flatMap((point) => {
    const value = valueOf(point);
    return value === null ? [] : [{ age: (history[0].time - point.time) / 1000, value }];
  });
  const minutes = Math.max(1, Math.round((points.at(-1)?.age ?? 0) / 60));
  const shown = points.filter(({ age }) => age <= minutes * 60);
  const most = Math.max(2, ...shown.map(({ value }) => value));
  const magnitude = 10 ** Math.floor(Math.log10(most));
  const ceiling = Math.ceil(most / magnitude) * magnitude;
  /** @param {number} age */
  const x = (age) => right - (age / 60 / minutes) * (right - left);
  /** @param {number} value */
  const y = (value) => bottom - (value / ceiling) * (bottom - top);
  const line = shown.map(({ age, value }) => `${x(age)},${y(value)}`).join(" ");
  fill(chart, [
    ...[0, ceiling / 2, ceiling].flatMap((value) => [
      svg("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
      svg("text", { class: "quiet", x: left - 8, y: y(value) + 4, "text-anchor": "end" }, brief(value)),
    ]),
    svg("text", { class: "quiet", x: left, y: bottom + 17 }, `${minutes} min ago`),
    svg("text", { class: "quiet", x: right, y: bottom + 17, "text-anchor": "end" }, "now"),
    svg("polygon", { points: `${x(shown[0]?.age ?? 0)},${bottom} ${line} ${x(shown.at(-1)?.age ?? 0)},${bottom}` }),
    svg("polyline", { points: line }),
  ]);
}

/** @param {Store} store */
function strip({ name, batches }) {
  if (!batches) return html("div", "", html("b", "", name), html("span", "quiet", "not read yet"));
  const { frontier, complete, open, lastStarts, incomplete } = batches;
  const omitted = complete + open - lastStarts.length;
  const blocks = lastStarts.map((start, at) =>
    Object.assign(html("div", omitted + at < complete ? "complete" : "open"), { title: `from ${utc(start)} UTC` }));
  if (frontier !== null) blocks.unshift(html("div", "snapshot", `until ${utc(frontier)} UTC`));
  const counts = `${whole(complete)} complete, ${whole(open)} open${omitted ? `; the last ${lastStarts.length} are shown` : ""}`;
  const warning = incomplete ? [html("span", "quiet bad", " · incomplete until it is rebuilt")] : [];
  return html("div", "", html("b", "", name), html("span", "quiet", counts), ...warning, html("div", "strip", ...blocks));
}

/** @param {Store[]} stores */
function showStores(stores) {
  fill(part("stores"), stores.length ? stores.map(strip) : [html("div", "quiet", "The topology has no store.")]);
  const choice = find("store", HTMLSelectElement);
  fill(choice, stores.map(({ name }) => new Option(name)));
  find("key", HTMLInputElement).placeholder = stores[choice.selectedIndex]?.keyType ?? "";
}

const letters = { count: 0, changed: 0 };

/** @param {number} count */
async function showLetters(count) {
  if (count === 0) return fill(part("letters"), [html("div", "quiet", "None.")]);
  if (count !== letters.count) Object.assign(letters, { count, changed: Date.now() });
  if (Date.now() - letters.changed > LETTERS_SETTLE_MS) return;
  const answer = /** @type {{letters: Letter[] | null, problem: string | null}} */ (await ask("dashboard/letters"));
  if (answer.problem || !answer.letters) letters.changed = Date.now();
  const rows = (answer.letters ?? []).map(({ spout, source, partition, offset, reason, payload }) => html(
    "div", "",
    html("div", "quiet", `${spout} · ${source} #${partition} · offset ${whole(offset)}`),
    html("div", "bad", reason),
    html("code", "", payload),
  ));
  fill(part("letters"), answer.problem ? [html("div", "bad", answer.problem), ...rows] : rows);
}

async function lookUp() {
  const [store, key] = [find("store", HTMLSelectElement).value, find("key", HTMLInputElement).value];
  try {
    const path = `stores/${encodeURIComponent(store)}?${new URLSearchParams({ key })}`;
    const { values } = /** @type {{values: Total[]}} */ (await ask(path, keepDigits));
    const rows = values.slice(-TOTALS_SHOWN).reverse().map(({ key, window, value }) => html(
      "div", "total",
      window ? html("span", "quiet", window) : html("code", "", JSON.stringify(key)),
      html("code", "", JSON.stringify(value)),
    ));
    if (values.length > rows.length) rows.push(html("div", "quiet", `and ${whole(values.length - rows.length)} earlier windows`));
    fill(part("totals"), rows.length ? rows : [html("div", "quiet", `There is no total for ${key}.`)]);
  } catch (error) {
    fill(part("totals"), [html("div", "bad", messageOf(error))]);
  }
}

/** @param {string | null} text */
function showProblem(text) {
  Object.assign(part("problem"), { textContent: text, hidden: !text });
}

/** @param {State} state */
function show(state) {
  part("main").hidden = false;
  document.title = `${state.deployment} · Summerhouse`;
  part("deployment").textContent = state.deployment;
  part("epoch").textContent = `epoch ${whole(state.epoch)}`;
  Object.assign(part("phase"), { textContent: PHASES[state.phase], className: state.phase, hidden: false });
  showProblem(state.problem);
  showFigures(state);
  showGraph(state.steps);
  showChart("throughput", state.history, (point) => point.rate);
  showChart("lag", state.history, (point) => point.lag);
  showStores(state.stores);
}

/** Goes on until the token is needed. A tab that is not in view asks nothing. */
async function refresh() {
  try {
    if (!document.hidden) {
      const state = /** @type {State} */ (await ask("dashboard/state"));
      show(state);
      if (state.deadLetters !== null) await showLetters(state.deadLetters);
    }
  } catch (error) {
    if (error instanceof NeedsToken) return askForToken(error.message);
    Object.assign(part("phase"), { textContent: "unreachable", className: "unreachable", hidden: false });
    showProblem(`The run does not answer: ${messageOf(error)}`);
  }
  setTimeout(refresh, REFRESH_MS);
}

/** @param {string} problem */
function askForToken(problem) {
  sessionStorage.removeItem("token");
  showProblem(problem);
  part("main").hidden = true;
  part("login").hidden = false;
  part("token").focus();
}

part("login").addEventListener("submit", (event) => {
  event.preventDefault();
  const field = find("token", HTMLInputElement);
  sessionStorage.setItem("token", field.value.trim());
  field.value = "";
  part("login").hidden = true;
  refresh();
});
part("lookup").addEventListener("submit", (event) => {
  event.preventDefault();
  lookUp();
});
refresh();
