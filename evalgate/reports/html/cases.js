// The list of cases. Data only ever becomes text nodes, never markup.

const FIRST_PAGE = 20;
const NEXT_PAGE = 200;

const byId = (id) => document.getElementById(id);
const readData = (id) => JSON.parse(byId(id).textContent);
const number = (count) => count.toLocaleString("en");

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

const badge = (state) => element("span", `badge ${state}`, state);

function labelled(label, content, className = "") {
  const text = element("pre", className);
  for (const piece of content) text.append(piece);
  return element("div", "", element("h4", "", label), text);
}

const sideBySide = (panes) => panes.length > 0 && element("div", "sides", ...panes);

let storedTrials;
function trialsOf(row) {
  storedTrials ??= readData("trial-data");
  return storedTrials[row.place];
}

/** The first output is marked against the second, and every other against the first. */
function drawOutputs(outputs) {
  return outputs.map(([label, text], side) => {
    if (outputs.length < 2) return labelled(label, [text]);
    const pieces = changedWords(text, outputs[side === 0 ? 1 : 0][1]);
    const marked = pieces.map(([piece, changed]) => (changed ? element("mark", "", piece) : piece));
    return labelled(label, marked);
  });
}

function drawTrial(trial) {
  const checks = trial.checks.map(([status, name, reason]) =>
    element("li", "", badge(status), element("code", "", name), element("span", "", reason)),
  );
  const summary = element(
    "summary",
    "",
    badge(trial.status),
    element("span", "preview", trial.texts[0]?.[1].slice(0, 200)),
    element("span", "facts", trial.facts),
  );
  const texts = trial.texts.map(([label, text]) => labelled(label, [text]));
  const body = element("div", "body", ...texts, element("ul", "checks", ...checks));
  return element("details", "trial", summary, body);
}

function drawBody(row) {
  const trials = trialsOf(row);
  const drawn = trials.map(drawTrial);
  const firstFailure = drawn[trials.findIndex((trial) => trial.status !== "pass")];
  if (firstFailure) firstFailure.open = true;
  const remark = (pieces) =>
    element("p", "", ...pieces.map(([text, isCode]) => (isCode ? element("code", "", text) : text)));
  return element(
    "div",
    "body",
    ...row.remarks.map(remark),
    sideBySide(row.given.map(([label, text]) => labelled(label, [text]))),
    sideBySide(drawOutputs(row.outputs)),
    ...row.commands.map(([label, text]) => labelled(label, [text], "command")),
    trials.length > 0 && element("h4", "", `Trials (${number(trials.length)})`),
    trials.length > 0 ? element("div", "trials", ...drawn) : element("p", "quiet", "No trials are stored here."),
    element("p", "quiet", row.source),
  );
}

function drawCase(row) {
  const summary = element(
    "summary",
    "",
    badge(row.verdict),
    element("strong", "", row.suite ? `${row.suite} / ${row.id}` : row.id),
    element("span", "preview", row.given[0]?.[1].slice(0, 200)),
    ...row.tags.slice(0, 3).map((tag) => element("span", "tag", tag)),
    element("span", "facts", row.counts),
  );
  const details = element("details", "case", summary);
  details.addEventListener("toggle", () => details.append(drawBody(row)), { once: true });
  return details;
}

function searchText(row) {
  const trials = trialsOf(row);
  const texts = [...row.given, ...row.outputs, ...trials.flatMap((trial) => trial.texts)];
  const parts = [
    row.id,
    ...row.tags,
    ...texts.map(([, text]) => text),
    ...row.remarks.map((pieces) => pieces.map(([text]) => text).join("")),
    ...trials.flatMap((trial) => trial.checks.map(([, , reason]) => reason)),
  ];
  return [...new Set(parts)].join("\n").toLowerCase();
}

function fillChoices(select, values) {
  const choices = [...new Set(values)].filter(Boolean).sort();
  for (const choice of choices) select.add(new Option(choice, choice));
  select.hidden = choices.length === 0;
}

function moveFocus(event) {
  const step = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
  const next = step && event.target.matches("summary") && event.target.parentElement[step];
  if (!next) return;
  event.preventDefault();
  next.firstElementChild.focus();
}

function showCases(rows) {
  const [list, search, suite, tag, more] = ["list", "search", "suite", "tag", "more"].map(byId);
  const chosen = new Set();
  let matching = rows;

  function showMore(count) {
    const shown = list.childElementCount;
    const page = matching.slice(shown, shown + count).map((row) => (row.node ??= drawCase(row)));
    list.append(...page);
    more.hidden = list.childElementCount === matching.length;
    byId("count").textContent = matching.length
      ? `Showing ${number(list.childElementCount)} of ${number(matching.length)}`
      : "No case matches.";
    return page[0];
  }

  function filter() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    matching = rows.filter(
      (row) =>
        (chosen.size === 0 || chosen.has(row.verdict)) &&
        (!suite.value || row.suite === suite.value) &&
        (!tag.value || row.tags.includes(tag.value)) &&
        words.every((word) => (row.text ??= searchText(row)).includes(word)),
    );
    list.replaceChildren();
    return showMore(FIRST_PAGE);
  }

  for (const verdict of new Set(rows.map((row) => row.verdict))) {
    const count = rows.filter((row) => row.verdict === verdict).length;
    const button = element("button", verdict, `${number(count)} ${verdict}`);
    button.ariaPressed = "false";
    button.addEventListener("click", () => {
      if (!chosen.delete(verdict)) chosen.add(verdict);
      button.ariaPressed = String(chosen.has(verdict));
      filter();
    });
    byId("verdicts").append(button);
  }
  fillChoices(suite, rows.map((row) => row.suite));
  fillChoices(tag, rows.flatMap((row) => row.tags));
  for (const control of [search, suite, tag]) control.addEventListener("input", filter);
  more.addEventListener("click", () => showMore(NEXT_PAGE).firstElementChild.focus());
  list.addEventListener("keydown", moveFocus);
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === search || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    search.focus();
  });
  filter().open = rows[0].verdict === "regressed";
}

byId("theme").addEventListener("input", (event) => {
  document.documentElement.style.colorScheme = event.target.value;
});
if (byId("cases")) showCases(readData("case-data").map((row, place) => ({ ...row, place })));
