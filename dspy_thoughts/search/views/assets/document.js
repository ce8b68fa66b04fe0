// Shows the whole of a split input, with the words of each value marked.
// A place is {text, start, end}, in JavaScript's units. Each page is a block, which is drawn again only if its marks change.
const textsByName = new Map(texts.map((text) => [`${text.field} ${text.item}`, text]));

// Python counts characters, and JavaScript counts two units for one such as an emoji.
function units(text, offset) {
  text.wide ??= [...text.text.matchAll(/[\u{10000}-\u{10ffff}]/gu)].map(({ index }, before) => index - before);
  return offset + text.wide.filter((position) => position < offset).length;
}

// A span covers characters of a text or of one item, or else whole items.
function placesOf({ field, item, start, end }) {
  const text = textsByName.get(`${field} ${item}`);
  if (text) return [{ text, start: units(text, start), end: units(text, end) }];
  const items = Array.from({ length: end - start }, (_, n) => textsByName.get(`${field} ${start + n}`));
  return items.filter(Boolean).map((own) => ({ text: own, start: 0, end: own.text.length }));
}

const wordsOf = (span) => placesOf(span).map(({ text, start, end }) => text.text.slice(start, end)).join("\n\n");

function findInDocument(pattern) {
  const placeOf = (text, match) => ({ text, start: match.index, end: match.index + match[0].length });
  return texts.flatMap((text) => Array.from(text.text.matchAll(pattern), (match) => placeOf(text, match)));
}

function makeBlocks(text) {
  const name = text.item === undefined ? text.field : `${text.field}[${text.item}]`;
  let end = 0;
  return text.text.split(/(?<=\f)/).map((page, n) => {
    const body = element("pre", { dir: "auto" });
    $("document").append(element("h2", {}, text.text.includes("\f") ? `${name}, page ${n + 1}` : name), body);
    return { body, start: end, end: (end += page.length) };
  });
}

// Marks may overlap, so the block is cut at every end of one, and the last mark over a piece gives its look.
function drawBlock(text, block, marks) {
  const key = marks.map(({ start, end, look }) => [start, end, look]).join();
  if (key === block.key) return;
  block.key = key;
  const inner = marks.flatMap(({ start, end }) => [start, end]).filter((at) => block.start < at && at < block.end);
  const cuts = [...new Set([block.start, ...inner, block.end])].sort((a, b) => a - b);
  block.body.replaceChildren();
  cuts.slice(1).forEach((end, n) => {
    const words = text.text.slice(cuts[n], end).replace("\f", "");
    const over = marks.findLast((mark) => mark.start <= cuts[n] && end <= mark.end);
    const piece = over ? element("mark", { className: over.look }, words) : words;
    if (over?.field !== undefined) Object.assign(piece, { title: fields[over.field].path }).dataset.field = over.field;
    block.body.append(piece);
  });
}

const evidence = fields.flatMap(({ sources }, field) => sources.flatMap(placesOf).map((place) => ({ ...place, field, look: "" })));

// Marks every value's words, those of the `chosen` field more strongly, and scrolls to the `current` places.
function drawDocument(chosen, current) {
  const own = evidence.filter(({ field }) => field === chosen).map((mark) => ({ ...mark, look: "chosen" }));
  const marks = Map.groupBy([...evidence, ...own, ...current.map((place) => ({ ...place, look: "current" }))], ({ text }) => text);
  for (const text of texts) {
    for (const block of (text.blocks ??= makeBlocks(text))) {
      drawBlock(text, block, (marks.get(text) ?? []).filter(({ start, end }) => start < block.end && end > block.start));
    }
  }
  reveal($("document").querySelector(".current"));
}
