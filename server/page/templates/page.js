// Replaces only the parts that changed, so that the scroll position and the plot stay put.
const SECONDS = 2;

async function refresh() {
  let answered = false;
  try {
    const response = await fetch(".", { signal: AbortSignal.timeout(5000) });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const part of document.querySelectorAll("[data-live]")) {
      const next = fresh.getElementById(part.id);
      if (next.outerHTML !== part.outerHTML) part.replaceWith(next);
    }
    answered = true;
  } catch {
    // The banner says so.
  }
  document.getElementById("stale").hidden = answered;
  setTimeout(refresh, SECONDS * 1000);
}

setTimeout(refresh, SECONDS * 1000);
