// A thought's words reach the page only as canvas labels and as textContent, so markup in them stays text.
const $ = (id) => document.getElementById(id);
const { thoughts, path } = JSON.parse($("data").textContent);
const onPath = new Set(path);
const WIDTH = 170, HEIGHT = 38, COLUMN = 225, ROW = 46, LABEL = 44, READABLE = 0.7;

// Each kind's name, fill and border.
const KINDS = {
  path: ["winning path", "#d1f0dc", "#16794a"],
  open: ["kept", "#e1ecfb", "#4577bd"],
  pruned: ["pruned", "#f1f2f4", "#9aa2ad"],
  merged: ["merged", "#efe6fa", "#8a63bd"],
  illegal: ["illegal", "#fde3e0", "#c4453a"],
  bad_reply: ["bad reply", "#fdf0d5", "#b7841c"],
};
const kindOf = (t) => (onPath.has(t.id) ? "path" : t.status === "solved" ? "open" : t.status);
const hiddenKinds = new Set();
const mean = (numbers) => numbers.reduce((a, b) => a + b, 0) / (numbers.length || 1);

// A column for each depth, in the order of the parents, and shifted so that the winning path runs level.
function layout() {
  const columns = [], at = {};
  for (const t of thoughts) if (!hiddenKinds.has(kindOf(t))) (columns[t.depth] ??= []).push(t);
  columns.forEach((column, depth) => {
    const pull = new Map(column.map((t) => [t, mean(t.parents.map((id) => at[id]?.y ?? 0))]));
    column.sort((a, b) => pull.get(a) - pull.get(b) || a.id - b.id);
    const winning = column.flatMap((t, row) => (onPath.has(t.id) ? [row] : []));
    const middle = winning.length ? mean(winning) : (column.length - 1) / 2;
    column.forEach((t, row) => (at[t.id] = { x: depth * COLUMN, y: (row - middle) * ROW }));
  });
  return at;
}

function label(t) {
  const text = [...(t.text.replace(/\s+/g, " ").trim() || t.operation)];
  return text.slice(0, LABEL).join("") + (text.length > LABEL ? "…" : "") + (t.score === null ? "" : ` · ${t.score.toFixed(2)}`);
}

const cy = cytoscape({
  container: $("graph"),
  elements: thoughts.flatMap((t) => [
    { data: { id: `${t.id}`, thought: t.id, label: label(t) }, classes: kindOf(t) },
    ...t.parents.map((id) => ({ data: { source: `${id}`, target: `${t.id}` }, classes: kindOf(t) })),
  ]),
  layout: { name: "preset", positions: layout(), fit: false },
  autoungrabify: true,
  autounselectify: true,
  maxZoom: 2,
  textureOnViewport: thoughts.length > 500,
  style: [
    { selector: "node", style: {
      shape: "round-rectangle", width: WIDTH, height: HEIGHT, "border-width": 1, label: "data(label)", color: "#1c2330",
      "font-size": 12, "font-family": "system-ui, sans-serif", "text-valign": "center", "text-wrap": "wrap",
      "text-max-width": WIDTH - 10, "min-zoomed-font-size": 5,
    } },
    { selector: "edge", style: {
      width: 1, "curve-style": "straight", "line-color": "#c3c9d2", "source-endpoint": "50% 0", "target-endpoint": "-50% 0",
    } },
    ...Object.entries(KINDS).map(([kind, [, fill, border]]) => (
      { selector: `node.${kind}`, style: { "background-color": fill, "border-color": border } })),
    { selector: "edge.path", style: { width: 3, "line-color": KINDS.path[2], "z-index": 1 } },
    { selector: "node.chosen", style: { "border-width": 3, "border-color": "#1c2330" } },
    { selector: "node.hidden", style: { display: "none" } },
  ],
});

function link(id) {
  return Object.assign(document.createElement("button"), { textContent: id, onclick: () => reveal(id) });
}

function describe(id) {
  const t = thoughts[id];
  cy.nodes(".chosen").removeClass("chosen");
  cy.$id(`${id}`).addClass("chosen");
  $("name").textContent = `Thought ${id}: ${t.status === "solved" ? "solved" : KINDS[kindOf(t)][0]}`;
  $("text").textContent = t.text;
  const facts = {
    "Made by": [t.operation],
    Score: [t.score === null ? "not valued" : t.score.toFixed(3)],
    Parents: t.parents.map(link),
    Cost: [`${t.calls} calls, ${t.tokens} tokens`],
    Dropped: t.reason ? [t.reason] : [],
    "Same as": t.same_as === null ? [] : [link(t.same_as)],
    Complaint: t.complaint ? [t.complaint] : [],
  };
  $("facts").replaceChildren(...Object.entries(facts).filter(([, parts]) => parts.length).flatMap(([name, parts]) => {
    const [term, value] = ["dt", "dd"].map((tag) => document.createElement(tag));
    term.append(name);
    value.append(...parts);
    return [term, value];
  }));
}

function showUpTo(last) {
  $("step").value = last;
  $("count").textContent = `${last + 1} of ${thoughts.length}`;
  cy.batch(() => cy.nodes().forEach((node) => {
    const t = thoughts[node.data("thought")], hide = t.id > last || hiddenKinds.has(kindOf(t));
    if (hide !== node.hasClass("hidden")) node.toggleClass("hidden", hide);
  }));
}

function reveal(id) {
  if (id > $("step").valueAsNumber) showUpTo(id);
  describe(id);
  const node = cy.$id(`${id}`), { x, y } = node.position(), view = cy.extent();
  if (x < view.x1 + WIDTH / 2 || x > view.x2 - WIDTH / 2 || y < view.y1 + ROW || y > view.y2 - ROW) cy.center(node);
}

function stepTo(id) {
  const last = Math.min(Math.max(id, 0), thoughts.length - 1);
  showUpTo(last);
  reveal(last);
}

function toPath() {
  showUpTo(thoughts.length - 1);
  cy.fit(undefined, 24);
  if (cy.zoom() < READABLE && path.length) cy.fit(cy.nodes(".path"), 24);
  if (cy.zoom() > 1.1) cy.zoom(1.1).center(cy.nodes(".path"));
  describe(path.at(-1) ?? 0);
}

for (const [kind, [name, fill, border]] of Object.entries(KINDS)) {
  const count = thoughts.filter((t) => kindOf(t) === kind).length;
  if (!count) continue;
  const chip = document.createElement("label");
  const box = Object.assign(document.createElement("input"), { type: "checkbox", checked: true, id: `show-${kind}` });
  Object.assign(chip.style, { background: fill, borderColor: border });
  box.onchange = () => {
    box.checked ? hiddenKinds.delete(kind) : hiddenKinds.add(kind);
    const at = layout();
    cy.nodes().positions((node) => at[node.id()]);
    showUpTo($("step").valueAsNumber);
  };
  chip.append(box, ` ${count} ${name}`);
  $("kinds").append(chip);
}

let found = -1;
$("find").onkeydown = ({ key, target }) => {
  if (key !== "Enter") return;
  const matches = thoughts.filter((t) => t.text.toLowerCase().includes(target.value.toLowerCase()));
  found = (matches.find((t) => t.id > found) ?? matches[0])?.id ?? -1;
  if (found >= 0) reveal(found);
};
$("step").max = thoughts.length - 1;
$("step").oninput = () => stepTo($("step").valueAsNumber);
$("back").onclick = () => stepTo($("step").valueAsNumber - 1);
$("next").onclick = () => stepTo(($("step").valueAsNumber + 1) % thoughts.length);
$("to-path").onclick = toPath;
$("to-all").onclick = () => cy.fit(undefined, 24);
document.onkeydown = ({ key, target }) => {
  if (target.tagName !== "INPUT") $({ ArrowLeft: "back", ArrowRight: "next" }[key])?.click();
};
cy.on("tap", "node", ({ target }) => describe(target.data("thought")));
cy.resize();
toPath();
