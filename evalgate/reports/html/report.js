// Sorts tables, and filters the cases or a history's rows. The page comes fully drawn.

const FIRST_PAGE = 20;
const NEXT_PAGE = 200;
const FEWEST_TO_SORT = 8;
// The markup of what is searched in a case's body: its quoted texts, and its reasons.
const SEARCHED = /<(?:pre|pre class="was"|span class="as-written")>.*?<\/(?:pre|p|li)>/gs;

const byId = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const textsOf = (selector, within) => all(selector, within).map((node) => node.textContent);
const number = (count) => count.toLocaleString("en");
const [search, more, count] = ["search", "more", "count"].map(byId);
const selects = all(".filters select");
const links = all("a[href^='#']");
const stateButtons = new Map();

// What the filters choose among: the cases, or the rows of a history's tables.
const rows = all(".case, [data-suite] tbody tr").map((node) => ({
  node,
  body: node.querySelector("noscript")?.textContent,
  name: node.querySelector("strong")?.textContent,
  state: node.dataset.state?.split(" ") ?? [],
  suite: [node.closest("[data-suite]")?.dataset.suite ?? ""],
  tag: textsOf(".tag", node),
  table: [node.closest("section").firstElementChild.textContent],
}));

/** Reads a cell such as "$1,200.50", "250 ms" or "40% (…)". Text gives NaN. */
function amountIn(text) {
  const [figure, unit] = text.replace(/[$,%]/g, "").split(" ");
  return Number(figure) / (unit === "ms" ? 1000 : 1);
}

function sortBy(header) {
  const [body] = header.closest("table").tBodies;
  const direction = header.ariaSort === "ascending" ? -1 : 1;
  const compare = (...pair) => {
    const [a, b] = pair.map((row) => row.cells[header.cellIndex].textContent);
    return direction * (amountIn(a) - amountIn(b) || a.localeCompare(b, "en", { numeric: true }));
  };
  for (const each of header.parentElement.cells) each.ariaSort = null;
  header.ariaSort = direction > 0 ? "ascending" : "descending";
  body.append(...[...body.rows].sort(compare));
}

/** Indents JSON that is on one line, unless that would alter it or swell it. */
function indented(text) {
  const keepDigits = (_, value, { source }) => (source ? JSON.rawJSON(source) : value);
  try {
    const laidOut = JSON.stringify(JSON.parse(text, keepDigits), null, 2);
    const isSame = laidOut.replace(/\s/g, "") === text.replace(/\s/g, "");
    return isSame && laidOut.length < 10 * text.length ? laidOut : text;
  } catch {
    return text;
  }
}

/** Parses a case's body, which the page holds as text until it is needed. */
function unpack(node) {
  const packed = node.querySelector("noscript");
  if (!packed) return;
  packed.outerHTML = packed.textContent;
  for (const trial of all(".trial", node)) {
    const textContent = trial.querySelector("pre")?.textContent.slice(0, 200);
    const preview = Object.assign(document.createElement("span"), { className: "preview", textContent });
    trial.querySelector(".facts").before(preview);
  }
  for (const pre of all("pre:not(:has(mark))", node)) {
    if (/^[{[][^\n]*\s*$/.test(pre.textContent)) pre.textContent = indented(pre.textContent);
  }
}

/** Reads a row's own texts, with no need to parse the whole of a case's body. */
function textOf({ node, body }) {
  const reader = document.createElement("template");
  reader.innerHTML = [...new Set(body?.match(SEARCHED))].join("\n").replace(/<[^>]*>/g, "");
  return [...textsOf("td, strong, .tag", node), reader.content.textContent].join("\n").toLowerCase();
}

function mentions(row, word) {
  row.text ??= textOf(row);
  // A history gives a commit's first seven digits, and people paste as many as they have.
  const isCommit = !row.name && /^[0-9a-f]{8,64}$/.test(word);
  return row.text.includes(isCommit ? word.slice(0, 7) : word);
}

// The address is the one place that holds the filter, so that Back, a reload and a link all work.
const address = () => new URLSearchParams(location.hash.slice(1));
const chosenStates = () => address().getAll("state").filter((state) => stateButtons.has(state));

function setAddress(changes, { replace = false } = {}) {
  const next = address();
  for (const [name, values] of Object.entries({ case: null, ...changes })) {
    next.delete(name);
    for (const value of [values].flat().filter(Boolean)) next.append(name, value);
  }
  history[replace ? "replaceState" : "pushState"]({ shown: history.state?.shown }, "", `#${next}`);
}

/** Keeps with this step of the history what Back must bring back, and the address does not hold. */
const remember = (state) => history.replaceState({ ...history.state, ...state }, "");

/** Shows what the filters choose, and returns those rows. */
function show() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const found = rows
    .filter((row) => selects.every(({ id, value }) => !value || row[id].includes(value)))
    .filter((row) => words.every((word) => mentions(row, word)));
  return more ? showCases(found) : showHistory(found, words);
}

function showHistory(found, words) {
  const isNarrowed = words.length > 0 || byId("table").value !== "";
  const suite = byId("suite").value;
  showOnly(found);
  for (const each of all("[data-suite]")) each.hidden = suite !== "" && each.dataset.suite !== suite;
  for (const plots of all(".plots")) plots.hidden = isNarrowed;
  const matches = found.length === 1 ? "row matches" : "rows match";
  count.textContent = isNarrowed ? `${number(found.length)} ${matches}.` : "";
  return found;
}

function showOnly(chosen) {
  const wanted = new Set(chosen);
  for (const row of rows) row.node.toggleAttribute("hidden", !wanted.has(row));
}

function showCases(found) {
  const chosen = chosenStates();
  for (const [state, button] of stateButtons) {
    button.textContent = `${number(found.filter((row) => row.state.includes(state)).length)} ${state}`;
    button.ariaPressed = String(chosen.includes(state));
  }
  const matching = found.filter((row) => !chosen.length || chosen.some((each) => row.state.includes(each)));
  const name = address().get("case");
  const place = matching.findIndex((row) => row.name === name);
  const shown = matching.slice(0, Math.max(FIRST_PAGE, place + 1, history.state?.shown ?? 0));
  showOnly(shown);
  more.hidden = shown.length === matching.length;
  const extent = `Showing ${number(shown.length)} of ${number(matching.length)}`;
  count.textContent = matching.length ? extent : "No case matches.";
  return shown;
}

function followAddress() {
  for (const control of [search, ...selects]) {
    control.value = address().get(control.id) ?? "";
    if (control.selectedIndex < 0) control.value = "";
  }
  const shown = show();
  const opened = shown.find((row) => row.name === address().get("case"))?.node;
  for (const node of all(".case[open]")) node.open = false;
  if (opened) {
    unpack(opened);
    opened.open = true;
  }
  // A step that remembers nothing is one that the reader has only just arrived at.
  if (!history.state && (opened || chosenStates().length)) {
    (opened ?? shown[0]?.node)?.firstElementChild.focus({ preventScroll: true });
    requestAnimationFrame(() => (opened ?? byId("cases")).scrollIntoView());
  }
  links[history.state?.link]?.focus({ preventScroll: true });
  remember({});
}

function setUpFilters() {
  for (const select of selects) {
    const choices = [...new Set(rows.flatMap((row) => row[select.id]))].sort();
    select.append(...choices.map((choice) => new Option(choice, choice)));
    select.hidden = rows.every((row) => row[select.id].length === choices.length);
  }
  for (const control of [search, ...selects]) {
    control.addEventListener("input", () => {
      // A search is one step of the history, not one for each letter.
      const replace = control === search && address().has(search.id);
      setAddress({ [control.id]: control.value }, { replace });
      show();
    });
  }
  for (const state of new Set(rows.flatMap((row) => row.state))) {
    const button = Object.assign(document.createElement("button"), { className: state });
    button.addEventListener("click", () => {
      const chosen = new Set(chosenStates());
      if (!chosen.delete(state)) chosen.add(state);
      setAddress({ state: [...chosen] });
      show();
    });
    stateButtons.set(state, button);
    count.before(button);
  }
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === search || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    search.focus();
  });
  addEventListener("popstate", followAddress);
  followAddress();
}

function setUpCases() {
  for (const { node, name } of rows) {
    node.addEventListener("toggle", () => unpack(node));
    node.firstElementChild.addEventListener("click", () => {
      unpack(node);
      if (!node.open) setAddress({ case: name });
      else if (address().get("case") === name) setAddress({});
    });
  }
  for (const [place, link] of links.entries()) {
    link.addEventListener("click", () => remember({ link: place }));
  }
  more.addEventListener("click", () => {
    const shown = all(".case:not([hidden])").length;
    remember({ shown: shown + NEXT_PAGE });
    show()[shown].node.firstElementChild.focus();
  });
  byId("list").addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step || !event.target.matches("summary")) return;
    const lines = all(":scope > :not([hidden]) > summary", event.target.parentElement.parentElement);
    event.preventDefault();
    lines[lines.indexOf(event.target) + step]?.focus();
  });
  byId("list").className = "ready";
}

for (const header of all(`table:has(a, tbody tr:nth-child(${FEWEST_TO_SORT})) th`)) {
  const button = document.createElement("button");
  button.append(...header.childNodes);
  button.addEventListener("click", () => sortBy(header));
  header.append(button);
}
byId("theme").addEventListener("input", (event) => {
  document.documentElement.style.colorScheme = event.target.value;
});
if (more) setUpCases();
if (search) setUpFilters();
const regressed = all('.case[data-state~="regressed"]');
if (regressed.length === 1 && !location.hash) regressed[0].open = true;
