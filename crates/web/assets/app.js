// Every page works without this file. It asks before a harmful button, keeps a page fresh, and searches a log.

const MOST_MATCHES = 1000;
/** In milliseconds. */
const PATIENCE = 20_000;
/** A page on which nothing runs is looked at this much less often. */
const IDLE_ROUNDS = 5;

const log = document.getElementById("log");
const matches = document.getElementById("matches");
const search = document.querySelector("input#search");

document.addEventListener("submit", (event) => {
  const question = event.target instanceof HTMLElement && event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

/**
 * What the reader has folded or unfolded stays so. A fold is known by its id, or else by its summary.
 * @param {Element} old
 * @param {Element} fresh
 */
function keepFolds(old, fresh) {
  /** @param {HTMLDetailsElement} fold */
  const name = (fold) => fold.id || fold.querySelector("summary")?.textContent;
  const isOpen = new Map([...old.querySelectorAll("details")].map((fold) => [name(fold), fold.open]));
  for (const fold of fresh.querySelectorAll("details")) fold.open = isOpen.get(name(fold)) ?? fold.open;
}

/**
 * Swaps an element for its namesake in a newer copy of the page. The keyboard keeps its place.
 * @param {string} id
 * @param {Document} newer
 */
function renew(id, newer) {
  const [old, fresh] = [document.getElementById(id), newer.getElementById(id)];
  if (!old || !fresh) return;
  keepFolds(old, fresh);
  if (old.innerHTML === fresh.innerHTML) {
    if (fresh.dataset.refresh === undefined) delete old.dataset.refresh;
    else old.dataset.refresh = fresh.dataset.refresh;
    return;
  }
  /** @param {Element | null} control */
  const purpose = (control) => control?.getAttribute("href") ?? control?.closest("form")?.action;
  const active = document.activeElement;
  const focused = old.contains(active) && purpose(active);
  /** @param {Element} within */
  const twins = (within) => [...within.querySelectorAll("a, button")].filter((control) => purpose(control) === focused);
  const place = focused && active ? twins(old).indexOf(active) : -1;
  old.replaceWith(fresh);
  const twin = place >= 0 && (twins(fresh)[place] ?? twins(fresh)[0]);
  if (twin instanceof HTMLElement || twin instanceof SVGElement) twin.focus({ preventScroll: true });
}

/**
 * Says why the page may be out of date or, with no words, that it no longer is.
 * @param {(string | Node)[]} words
 */
function tell(...words) {
  const [old, fresh] = [document.getElementById("trouble"), document.createElement("p")];
  Object.assign(fresh, { id: "trouble", className: "banner warn", role: "alert" }).append(...words);
  if (old?.textContent === fresh.textContent) return;
  old?.remove();
  if (words.length > 0) document.querySelector("main")?.prepend(fresh);
}

function tellOfSignOut() {
  const here = location.href.slice(document.baseURI.length).split("#")[0];
  const href = `sign-in?next=${encodeURIComponent(here)}`;
  tell("Your session has ended. ", Object.assign(document.createElement("a"), { href, textContent: "Sign in again" }));
}

/** @param {Document} page */
const isSignedIn = (page) => !page.body.classList.contains("guest");

/** @param {string} address */
async function refresh(address) {
  const options = { headers: { accept: "text/html" }, signal: AbortSignal.timeout(PATIENCE) };
  const reply = await fetch(address || location.href, options);
  if (reply.status === 401) return tellOfSignOut();
  if (!reply.ok) return tell(`The server answers ${reply.status}, so this page may be out of date. Trying again…`);
  const newer = new DOMParser().parseFromString(await reply.text(), "text/html");
  // Without a session, `/` shows the ways to sign in, and a run's page still opens.
  if (isSignedIn(document) && !isSignedIn(newer)) tellOfSignOut();
  else tell();
  const page = document.documentElement;
  const followsTheEnd = !log?.hidden && scrollY > 0 && innerHeight + scrollY > page.scrollHeight - 20;
  for (const id of ["live", "download", "rest"]) renew(id, newer);
  const more = [...(newer.getElementById("log")?.children ?? [])];
  if (more.length === 0) return;
  log?.append(...more);
  findMatches(matches?.childElementCount);
  if (followsTheEnd) scrollTo(0, page.scrollHeight);
}

async function keepFresh() {
  for (let round = 1; ; round++) {
    await new Promise((resume) => setTimeout(resume, log ? 1000 : 4000));
    const live = document.getElementById("live")?.dataset;
    if (live?.refresh === undefined && live?.idle === undefined) return;
    const address = live.refresh ?? (round % IDLE_ROUNDS === 0 ? "" : undefined);
    if (document.hidden || address === undefined) continue;
    // After a failure the next round tries again, perhaps on another replica.
    await refresh(address).catch((error) => {
      console.warn(error);
      tell("The server does not answer, so this page may be out of date. Trying again…");
    });
  }
}

/**
 * Shows the log at a line, and puts the keyboard there.
 * @param {number} start Counted in the log's text.
 * @param {number} end
 */
function leadTo(start, end) {
  if (!log || !matches) return;
  const old = log.querySelector("mark");
  old?.replaceWith(...old.childNodes);
  const [texts, line] = [document.createTreeWalker(log, NodeFilter.SHOW_TEXT), new Range()];
  for (let passed = 0; passed < end && texts.nextNode(); passed += texts.currentNode.textContent?.length ?? 0) {
    const length = texts.currentNode.textContent?.length ?? 0;
    if (passed <= start && start < passed + length) line.setStart(texts.currentNode, start - passed);
    if (end <= passed + length) line.setEnd(texts.currentNode, end - passed);
  }
  const mark = Object.assign(document.createElement("mark"), { tabIndex: -1 });
  mark.append(line.extractContents());
  line.insertNode(mark);
  [matches.hidden, log.hidden] = [true, false];
  mark.focus({ preventScroll: true });
  mark.scrollIntoView({ block: "center" });
}

/**
 * @param {number} number
 * @param {string} line
 * @param {number} start
 * @param {number} end
 */
function match(number, line, start, end) {
  const [row, label, mark] = ["button", "span", "mark"].map((name) => document.createElement(name));
  label.textContent = String(number);
  mark.textContent = line.slice(start, end);
  row.append(label, line.slice(0, start), mark, line.slice(end));
  return row;
}

/** @param {number} kept The rows that hold as they are, since the log has only grown. */
function findMatches(kept = 0) {
  const found = document.getElementById("found");
  if (!(search instanceof HTMLInputElement) || !log || !matches || !found) return;
  const wanted = search.value.toLowerCase();
  if (kept === 0) matches.replaceChildren();
  let [count, next] = [0, 0];
  for (const [index, line] of (wanted ? (log.textContent ?? "").split("\n") : []).entries()) {
    const [start, at] = [next, line.toLowerCase().indexOf(wanted)];
    next += line.length + 1;
    if (at < 0 || ++count <= kept || count > MOST_MATCHES) continue;
    const row = match(index + 1, line, at, at + wanted.length);
    row.addEventListener("click", () => leadTo(start, start + line.length));
    matches.append(row);
  }
  const rest = count > MOST_MATCHES ? `, the first ${MOST_MATCHES} shown` : "";
  found.textContent = wanted && `${count} ${count === 1 ? "line" : "lines"}${rest}`;
}

if (search instanceof HTMLInputElement && log && matches) {
  const showMatches = () => ([matches.hidden, log.hidden] = [!search.value, Boolean(search.value)]);
  search.hidden = false;
  search.addEventListener("focus", showMatches);
  search.addEventListener("input", () => {
    findMatches();
    showMatches();
  });
  search.addEventListener("keydown", (event) => {
    if (event.key === "Enter") matches.querySelector("button")?.click();
  });
}
keepFresh();
