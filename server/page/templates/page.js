// Keeps the page current by editing it in place. A node that is replaced or moved would lose the
// selection and the focus, so only what is new is inserted, and only what is gone is removed.
const SECONDS = 2;
const PATIENCE_SECONDS = 5;
const TITLE = document.title;

function updateText(node, text) {
  const old = node.data;
  const shorter = Math.min(old.length, text.length);
  let head = 0;
  let tail = 0;
  while (head < shorter && old[head] === text[head]) head++;
  while (head + tail < shorter && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
  // Inserting first keeps the new text inside a selection that held the old.
  node.insertData(head, text.slice(head, text.length - tail));
  node.deleteData(text.length - tail, old.length - tail - head);
}

// The node, from `node` on, that `fresh` is the new state of.
function counterpart(fresh, node) {
  if (fresh instanceof Text) return node instanceof Text ? node : null;
  while (node && (node.nodeName !== fresh.nodeName || node.dataset.key !== fresh.dataset.key)) {
    node = node.nextSibling;
  }
  return node;
}

function update(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node instanceof Text) return updateText(node, fresh.data);
  for (const name of node.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  let next = node.firstChild;
  const removeUntil = (end) => {
    while (next !== end) {
      const gone = next;
      next = next.nextSibling;
      gone.remove();
    }
  };
  for (const child of [...fresh.childNodes]) {
    const kept = counterpart(child, next);
    if (kept) {
      removeUntil(kept);
      update(kept, child);
      next = kept.nextSibling;
    } else {
      node.insertBefore(child, next);
    }
  }
  removeUntil(null);
}

async function ask() {
  try {
    const signal = AbortSignal.timeout(PATIENCE_SECONDS * 1000);
    const text = await (await fetch(location.href, { signal })).text();
    // An error, or a proxy's own page, has no such element.
    return new DOMParser().parseFromString(text, "text/html").querySelector("[data-hushfed]");
  } catch {
    return null;
  }
}

async function refresh() {
  const fresh = await ask();
  if (fresh) update(document.querySelector("[data-hushfed]"), fresh);
  document.documentElement.classList.toggle("down", !fresh);
  document.title = fresh ? TITLE : `No answer from ${TITLE}`;
  setTimeout(refresh, SECONDS * 1000);
}

setTimeout(refresh, SECONDS * 1000);
