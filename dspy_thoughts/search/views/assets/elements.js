// What the other scripts share. Users' and models' words reach the page only as text nodes.
const $ = (id) => document.getElementById(id);
const { thoughts, path, texts, wrong, fields: merged } = JSON.parse($("data").textContent);
// A failure's wrong fields are selected and marked as the merged record's are.
const fields = [...wrong, ...merged];

function element(tag, properties, ...content) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const part of content) made.append(part);
  return made;
}

// Scrolls every box around an element until it is in view. `scrollIntoView` would also scroll a notebook around the page.
function reveal(target) {
  for (let box = target?.parentElement; box; box = box.parentElement) {
    const inner = target.getBoundingClientRect(), outer = box.getBoundingClientRect();
    if (inner.top >= outer.top && inner.bottom <= outer.bottom) continue;
    box.scrollTop += inner.top - outer.top - Math.max(box.clientHeight - inner.height, 0) / 2;
  }
}

// What Find looks for, in any case and across line wraps, or null.
function query() {
  const words = $("find").value.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").split(/\s+/);
  return words[0] ? new RegExp(words.join("\\s+"), "giu") : null;
}
