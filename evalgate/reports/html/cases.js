// The list of cases, and its filters.

const FIRST_PAGE = 20;
const NEXT_PAGE = 200;

/** A case has one verdict, and is also among the "moved" if a metric of its own did. */
const statesOf = (row) => (row.moved ? [row.state, "moved"] : [row.state]);
const readData = (id) => JSON.parse(byId(id).textContent);

let storedTrials;
function trialsOf(row) {
  storedTrials ??= readData("trial-data");
  return storedTrials[row.place];
}

function setOpen(row, open) {
  if (open && row.node.childElementCount === 1) row.node.append(drawBody(row, trialsOf(row)));
  row.node.open = open;
}

function drawCase(row) {
  const summary = drawSummary(row);
  row.node = element("details", "case", summary);
  row.node.addEventListener("toggle", () => setOpen(row, row.node.open));
  summary.addEventListener("click", () => {
    if (!row.node.open) setAddress({ case: row.key });
    else if (address().get("case") === row.key) setAddress({ case: null });
  });
  return row.node;
}

function searchText(row) {
  const trials = trialsOf(row);
  const texts = [...row.given, ...(row.outputs ?? []), ...trials.flatMap((trial) => trial.texts)];
  const parts = [
    row.key,
    ...row.tags,
    ...texts.map(([, text]) => text),
    ...(row.remarks ?? []),
    ...(row.variants ?? []).map(({ words }) => words.map(([text]) => text).join("")),
    ...trials.flatMap((trial) => trial.checks.map(([, , reason]) => reason)),
  ];
  return [...new Set(parts)].join("\n").toLowerCase();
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
  const buttons = new Map();
  const chosenStates = () => address().getAll("state").filter((state) => buttons.has(state));
  let matching = rows;

  function showMore(count) {
    const shown = list.childElementCount;
    const page = matching.slice(shown, shown + count).map((row) => row.node ?? drawCase(row));
    list.append(...page);
    more.hidden = list.childElementCount === matching.length;
    byId("count").textContent = matching.length
      ? `Showing ${number(list.childElementCount)} of ${number(matching.length)}`
      : "No case matches.";
    return page[0];
  }

  function show(arrived) {
    const [words, chosen] = [wordsOf(search.value), chosenStates()];
    const found = rows.filter(
      (row) =>
        (!suite.value || row.suite === suite.value) &&
        (!tag.value || row.tags.includes(tag.value)) &&
        words.every((word) => (row.text ??= searchText(row)).includes(word)),
    );
    for (const [state, button] of buttons) {
      button.textContent = `${number(found.filter((row) => statesOf(row).includes(state)).length)} ${state}`;
      button.ariaPressed = String(chosen.includes(state));
    }
    matching = found.filter((row) => chosen.length === 0 || statesOf(row).some((state) => chosen.includes(state)));
    const key = address().get("case");
    const place = matching.findIndex((row) => row.key === key);
    const focused = document.activeElement;
    list.replaceChildren();
    showMore(Math.max(FIRST_PAGE, place + 1, history.state?.shown ?? 0));
    for (const row of rows) if (row.node) setOpen(row, row === matching[place]);
    focused.focus({ preventScroll: true });
    if (arrived && (place >= 0 || chosen.length > 0)) goTo(matching[Math.max(place, 0)], place >= 0);
  }

  function goTo(row, isOpen) {
    row?.node.firstElementChild.focus({ preventScroll: true });
    requestAnimationFrame(() => (isOpen ? row.node : byId("cases")).scrollIntoView());
  }

  for (const state of new Set(rows.flatMap(statesOf))) {
    const button = element("button", state);
    button.addEventListener("click", () => {
      const chosen = new Set(chosenStates());
      if (!chosen.delete(state)) chosen.add(state);
      setAddress({ state: [...chosen], case: null });
      show(false);
    });
    buttons.set(state, button);
  }
  byId("states").append(...buttons.values());
  fillChoices(suite, rows.map((row) => row.suite));
  fillChoices(tag, rows.flatMap((row) => row.tags));
  more.addEventListener("click", () => {
    showMore(NEXT_PAGE).firstElementChild.focus();
    remember({ shown: list.childElementCount });
  });
  list.addEventListener("keydown", moveFocus);
  followAddress([search, suite, tag], show);
  const alone = rows[0].state === "regressed" && rows[1]?.state !== "regressed";
  if (alone && !location.hash) setOpen(rows[0], true);
}

if (byId("cases")) showCases(readData("case-data").map((row, place) => ({ ...row, place })));
