// Draws the graph, and the selected thought or field.
const onPath = new Set(path);

// In pixels: a box, and the grid that boxes stand on.
const WIDTH = 180, HEIGHT = 58, COLUMN = 218, ROW = 66, MARGIN = 20;
const READABLE_ZOOM = 0.85, LABEL_LENGTH = 120;
const STATUSES = ["winning path", "furthest path", "kept", "pruned", "duplicate", "illegal", "bad reply"];

const children = thoughts.map(() => []);
for (const thought of thoughts) for (const parent of thought.parents) children[parent].push(thought.id);

const view = { selected: path.at(-1) ?? 0, upTo: thoughts.length - 1, hidden: new Set(), zoom: 1, hit: 0 };

const mean = (numbers) => numbers.reduce((a, b) => a + b, 0) / (numbers.length || 1);

// The graph

function makeBox(thought) {
  const heading = [`#${thought.id}`, thought.operation, thought.score].filter(Boolean).join(" · ");
  const label = (thought.text || thought.reply || thought.reason || "").slice(0, LABEL_LENGTH);
  const box = element("button", { className: "box", tabIndex: -1 });
  box.append(element("small", {}, heading), element("span", { dir: "auto" }, label));
  Object.assign(box.dataset, { thought: thought.id, status: thought.status, operation: thought.operation });
  return box;
}

// A column for each depth, in the order of the parents, and shifted so that the path runs level.
function layOut(shown) {
  const columns = [], rows = new Map();
  for (const thought of shown) (columns[thought.depth] ??= []).push(thought);
  columns.forEach((column) => {
    const pull = new Map(column.map((thought) => [thought, mean(thought.parents.map((id) => rows.get(id) ?? 0))]));
    column.sort((a, b) => pull.get(a) - pull.get(b) || a.id - b.id);
    const pathRows = column.flatMap((thought, row) => (onPath.has(thought.id) ? [row] : []));
    const middle = pathRows.length ? mean(pathRows) : (column.length - 1) / 2 - mean([...pull.values()]);
    // Where no chain branches, each stays on its row.
    const level = column.every(({ parents }) => parents.length === 1) && new Set(pull.values()).size === column.length;
    column.forEach((thought, row) => rows.set(thought.id, level ? pull.get(thought) : row - middle));
  });
  const top = [...rows.values()].reduce((a, b) => Math.min(a, b));
  const place = ({ id, depth }) => [id, { x: MARGIN + depth * COLUMN, y: MARGIN + (rows.get(id) - top) * ROW }];
  return { columns, places: new Map(shown.map(place)) };
}

function edge(from, to) {
  const [x, y, endX, endY] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
  return `M${x} ${y} C${x + 20} ${y} ${endX - 20} ${endY} ${endX} ${endY}`;
}

// The selected thought is shown whatever is hidden.
const isShown = ({ id, status }) => id === view.selected || (id <= view.upTo && !view.hidden.has(status));

function draw() {
  const shown = thoughts.filter(isShown), { columns, places } = layOut(shown);
  const pathEdges = [], otherEdges = [], size = { width: 0, height: 0 };
  function put(box, place) {
    box.hidden = !place;
    if (!place) return;
    Object.assign(box.style, { left: `${place.x}px`, top: `${place.y}px` });
    size.width = Math.max(size.width, place.x + WIDTH + MARGIN);
    size.height = Math.max(size.height, place.y + HEIGHT + MARGIN);
  }
  boxes.forEach((box, id) => put(box, places.get(id)));
  for (const { id, parents } of shown) {
    const starts = parents.map((parent) => places.get(parent)).filter(Boolean);
    (onPath.has(id) ? pathEdges : otherEdges).push(...starts.map((start) => edge(start, places.get(id))));
  }
  if ($("returned")) {
    const end = places.get(path.at(-1)), place = end && { x: MARGIN + columns.length * COLUMN, y: end.y };
    put($("returned"), place);
    if (end) pathEdges.push(edge(end, place));
  }
  $("path-edges").setAttribute("d", pathEdges.join(""));
  $("other-edges").setAttribute("d", otherEdges.join(""));
  Object.assign($("canvas").style, { width: `${size.width}px`, height: `${size.height}px` });
  $("count").value = `${view.upTo + 1} of ${thoughts.length}`;
  Object.assign(view, { columns, size });
}

function scrollToSelected(where) {
  boxes[view.selected].scrollIntoView({ block: where, inline: where, container: "nearest" });
}

function zoomTo(zoom) {
  $("canvas").style.zoom = view.zoom = Math.min(Math.max(zoom, 0.05), 2);
  scrollToSelected("center");
}

function zoomThatFits() {
  const { clientWidth, clientHeight } = $("graph");
  return Math.min(clientWidth / view.size.width, clientHeight / view.size.height, 1);
}

// The selected thought

function link(id) {
  const button = element("button", { title: thoughts[id].text.slice(0, LABEL_LENGTH) }, id);
  button.dataset.thought = id;
  return button;
}

// The text, with Find's first match in it marked.
function withHit(text) {
  const match = text && query()?.exec(text);
  if (!match) return [text].filter(Boolean);
  return [text.slice(0, match.index), element("mark", {}, match[0]), text.slice(match.index + match[0].length)];
}

function showDetails(name, text, facts) {
  $("name").textContent = name;
  $("text").replaceChildren(...withHit(text));
  $("chain").replaceChildren();
  $("facts").replaceChildren();
  for (const [label, fact] of Object.entries(facts)) {
    const parts = [fact].flat().filter(Boolean);
    if (parts.length) $("facts").append(element("dt", {}, label), element("dd", {}, ...parts));
  }
  $("text").scrollTop = $("text").parentNode.scrollTop = 0;
  reveal($("text").parentNode.querySelector("mark"));
  document.querySelector("header [aria-current]")?.removeAttribute("aria-current");
}

function showChain(id) {
  const steps = [];
  for (let step = thoughts[id]; step.parents.length; step = thoughts[step.parents.at(-1)]) steps.unshift(step.text);
  $("chain").replaceChildren(...steps.map((text) => element("li", {}, text)));
}

function describe(thought) {
  const text = (thought.span && wordsOf(thought.span)) || thought.text || thought.reply;
  showDetails(`Thought ${thought.id}: ${thought.status}`, text, {
    Reply: withHit(thought.text && thought.reply),
    Observation: withHit(thought.observation),
    State: withHit(thought.state_text),
    Score: thought.score,
    "Evaluator's reply": thought.unjudged,
    Dropped: thought.status !== "winning path" && thought.reason,
    "Duplicate of": thought.same_as !== null && link(thought.same_as),
    Complaint: thought.complaint,
    Parents: thought.parents.map(link),
    Children: children[thought.id].map(link),
    "Made by": `${thought.operation}; ${thought.calls} calls, ${thought.tokens} tokens`,
  });
}

function showPane(name) {
  document.body.dataset.shows = name;
  for (const pane of ["graph", "document"]) $(pane).hidden = pane !== name;
  for (const tab of $("tabs")?.children ?? []) tab.ariaPressed = tab.dataset.pane === name;
}

function select(id) {
  showPane("graph");
  boxes[view.selected].ariaCurrent = null;
  boxes[(view.selected = id)].ariaCurrent = "true";
  describe(thoughts[id]);
  draw();
  scrollToSelected("nearest");
}

// Where an arrow key leads: to a parent or a child, the path's if it has one, or up and down the column.
function neighbour(key) {
  const thought = thoughts[view.selected], column = view.columns[thought.depth];
  const first = (ids) => ids.find((id) => onPath.has(id)) ?? ids.find((id) => isShown(thoughts[id])) ?? ids[0];
  return {
    ArrowLeft: first(thought.parents),
    ArrowRight: first(children[thought.id]),
    ArrowUp: column[column.indexOf(thought) - 1]?.id,
    ArrowDown: column[column.indexOf(thought) + 1]?.id,
  }[key];
}

// The selected field

function sourceLink(index, span, number) {
  const button = element("button", { title: span.quote ?? "" }, span.place);
  Object.assign(button.dataset, { field: index, source: number });
  return button;
}

// Shows who said what and, unless `source` is null, goes to that one of the value's places in the document.
function selectField(index, source = 0) {
  const field = fields[index], row = document.querySelector(`header [data-field="${index}"]`);
  const said = ([value, sources]) => element("p", {}, value || '""', element("small", {}, sources.join(", ")));
  showDetails(field.path, field.value, {
    Gold: field.gold,
    Cause: field.cause,
    Confidence: field.confidence_text,
    Words: field.fault ?? field.sources.map((span, number) => sourceLink(index, span, number)),
    "Who said what": field.votes.map(said),
  });
  row.ariaCurrent = "true";
  reveal(row);
  if (!texts.length) return;
  const span = field.sources[source];
  showPane("document");
  drawDocument(index, span ? placesOf(span).map((place) => ({ ...place, field: index })) : []);
}

// The controls

function statusFilter(status) {
  const count = thoughts.filter((thought) => thought.status === status).length;
  const tick = element("input", { type: "checkbox", checked: true });
  tick.onchange = () => {
    view.hidden[tick.checked ? "delete" : "add"](status);
    draw();
    scrollToSelected("center");
  };
  const label = element("label", { hidden: !count }, tick, ` ${count} ${status}`);
  label.dataset.status = status;
  return label;
}

// Thoughts by their number, places in the document, and thoughts by their words. A chunk's words are the document's.
function findHits(pattern) {
  const typed = $("find").value.trim();
  const numbered = thoughts.filter(({ id }) => typed === `${id}` || typed === `#${id}`);
  const wordsIn = (thought) => (thought.span ? [] : [thought.text, thought.reply, thought.observation, thought.state_text]);
  const worded = thoughts.filter((thought) => wordsIn(thought).some((text) => text && text.search(pattern) >= 0));
  return [...new Set([...numbered, ...findInDocument(pattern), ...worded])];
}

// Goes to the hit that is `step` places on from the last one, or else to the first.
function find(step) {
  const hits = query() ? findHits(query()) : [];
  view.hit = step && hits.length && (view.hit + step + hits.length) % hits.length;
  $("hits").value = hits.length ? `${view.hit + 1} of ${hits.length}` : query() ? "0 found" : "";
  const hit = hits[view.hit];
  if (!hit) return;
  if ("id" in hit) return select(hit.id);
  showPane("document");
  drawDocument(null, [hit]);
}

$("find").oninput = () => find(0);
$("find").onkeydown = ({ key, shiftKey }) => void (key === "Enter" && find(shiftKey ? -1 : 1));
$("step").oninput = () => select((view.upTo = $("step").valueAsNumber));
$("zoom-in").onclick = () => zoomTo(view.zoom * 1.25);
$("zoom-out").onclick = () => zoomTo(view.zoom / 1.25);
$("fit").onclick = () => zoomTo(zoomThatFits());
document.onclick = ({ target }) => {
  const { thought, chain, field, source, pane } = target.closest("[data-thought], [data-field], [data-pane]")?.dataset ?? {};
  if (thought) select(Number(thought));
  if (field) selectField(Number(field), target.matches("mark") ? null : Number(source ?? 0));
  if (pane) showPane(pane);
  if (pane === "graph") scrollToSelected("center");
  if (chain !== undefined) showChain(Number(thought));
};
document.onkeydown = (event) => {
  if ($("graph").hidden || event.target.matches("#find, #step") || event.altKey || !event.key.startsWith("Arrow")) return;
  event.preventDefault();
  select(neighbour(event.key) ?? view.selected);
};

const boxes = thoughts.map(makeBox);
for (const box of boxes) $("canvas").append(box);
$("canvas").style.cssText = `--width: ${WIDTH}px; --height: ${HEIGHT}px`;
$("statuses").append(...STATUSES.map(statusFilter));
select(view.selected);
zoomTo(Math.max(zoomThatFits(), READABLE_ZOOM));
if (texts.length) drawDocument(null, []);
if (fields.length) selectField(Math.max(fields.findIndex((field) => field.cause || field.sources.length || field.is_doubtful), 0));
