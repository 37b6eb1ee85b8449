// Sorting the cases that moved, and searching the tables of a history.

function sortBy(header) {
  const table = header.closest("table");
  const direction = header.ariaSort === "ascending" ? -1 : 1;
  const compare = (...rows) => {
    const [a, b] = rows.map((row) => row.cells[header.cellIndex]);
    if (a.dataset.value) return a.dataset.value - b.dataset.value;
    return a.textContent.localeCompare(b.textContent, "en", { numeric: true });
  };
  for (const each of header.parentElement.cells) each.ariaSort = null;
  header.ariaSort = direction > 0 ? "ascending" : "descending";
  table.tBodies[0].append(...[...table.tBodies[0].rows].sort((a, b) => direction * compare(a, b)));
}

for (const header of document.querySelectorAll(".sortable th")) {
  header.addEventListener("click", () => sortBy(header));
}

/** The tables give a commit's first seven digits, and people paste as many as they have. */
const shortened = (word) => (/^[0-9a-f]{8,64}$/.test(word) ? word.slice(0, 7) : word);

function showHistory() {
  const [search, suite, table] = ["search", "suite", "table"].map(byId);
  const suites = [...document.querySelectorAll("[data-suite]")];

  function filterTable(section, words) {
    const rows = [...section.querySelectorAll("tbody tr")];
    const wanted = !table.value || section.dataset.table === table.value;
    for (const row of rows) {
      const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
      row.hidden = !(wanted && words.every((word) => text.includes(shortened(word))));
    }
    const found = rows.filter((row) => !row.hidden).length;
    section.hidden = found === 0;
    return found;
  }

  function show() {
    const words = wordsOf(search.value);
    const narrowed = words.length > 0 || table.value !== "";
    let found = 0;
    for (const each of suites) {
      each.hidden = suite.value !== "" && each.dataset.suite !== suite.value;
      each.querySelector(".plots").hidden = narrowed;
      if (each.hidden) continue;
      for (const section of each.querySelectorAll("[data-table]")) found += filterTable(section, words);
    }
    const count = `${number(found)} ${found === 1 ? "row matches" : "rows match"}.`;
    byId("count").textContent = narrowed ? count : "";
  }

  fillChoices(suite, suites.length > 1 ? suites.map((each) => each.dataset.suite) : []);
  fillChoices(table, [...document.querySelectorAll("[data-table]")].map((each) => each.dataset.table));
  followAddress([search, suite, table], show);
}

if (byId("history")) showHistory();
