// Every page works without this file. It asks before a harmful button, keeps a page fresh, and searches a log.

const MOST_MATCHES = 1000;

const log = document.getElementById("log");
const search = document.querySelector("input#search");

document.addEventListener("submit", (event) => {
  const question = event.target instanceof HTMLElement && event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

/**
 * Swaps an element for its namesake in a newer copy of the page. The keyboard keeps its place.
 * @param {string} id
 * @param {Document} newer
 */
function renew(id, newer) {
  const [old, fresh] = [document.getElementById(id), newer.getElementById(id)];
  if (!old || !fresh) return;
  if (old.innerHTML === fresh.innerHTML) {
    if (fresh.dataset.refresh === undefined) delete old.dataset.refresh;
    else old.dataset.refresh = fresh.dataset.refresh;
    return;
  }
  /** @param {Element | null} control */
  const purpose = (control) => control?.getAttribute("href") ?? control?.closest("form")?.action;
  const focused = old.contains(document.activeElement) && purpose(document.activeElement);
  old.replaceWith(fresh);
  const twin = focused && [...fresh.querySelectorAll("a, button")].find((control) => purpose(control) === focused);
  if (twin instanceof HTMLElement) twin.focus({ preventScroll: true });
}

/** @param {string} address */
async function refresh(address) {
  const reply = await fetch(address || location.href, { headers: { accept: "text/html" } });
  if (!reply.ok) return;
  const newer = new DOMParser().parseFromString(await reply.text(), "text/html");
  const followsTheEnd = scrollY > 0 && innerHeight + scrollY > document.body.scrollHeight - 60;
  renew("live", newer);
  renew("rest", newer);
  const more = [...(newer.getElementById("log")?.children ?? [])];
  if (more.length === 0) return;
  log?.append(...more);
  showMatches();
  if (followsTheEnd) scrollTo(0, document.body.scrollHeight);
}

async function keepFresh() {
  for (;;) {
    await new Promise((resume) => setTimeout(resume, log ? 1000 : 4000));
    const address = document.getElementById("live")?.dataset.refresh;
    if (address === undefined) return;
    // After a failure the next round tries again, perhaps on another replica.
    if (!document.hidden) await refresh(address).catch(console.warn);
  }
}

/**
 * @param {number} number
 * @param {string} line
 * @param {number} start
 * @param {number} end
 */
function match(number, line, start, end) {
  const [row, label, mark] = ["p", "span", "mark"].map((name) => document.createElement(name));
  label.textContent = String(number);
  mark.textContent = line.slice(start, end);
  row.append(label, line.slice(0, start), mark, line.slice(end));
  return row;
}

function showMatches() {
  const [matches, found] = [document.getElementById("matches"), document.getElementById("found")];
  if (!(search instanceof HTMLInputElement) || !log || !matches || !found) return;
  const wanted = search.value.toLowerCase();
  const rows = [];
  let count = 0;
  for (const [index, line] of (wanted ? (log.textContent ?? "").split("\n") : []).entries()) {
    const at = line.toLowerCase().indexOf(wanted);
    if (at >= 0 && ++count <= MOST_MATCHES) rows.push(match(index + 1, line, at, at + wanted.length));
  }
  matches.replaceChildren(...rows);
  [matches.hidden, log.hidden] = [!wanted, Boolean(wanted)];
  const rest = count > MOST_MATCHES ? `, the first ${MOST_MATCHES} shown` : "";
  found.textContent = wanted && `${count} ${count === 1 ? "line" : "lines"}${rest}`;
}

search?.removeAttribute("hidden");
search?.addEventListener("input", showMatches);
keepFresh();
