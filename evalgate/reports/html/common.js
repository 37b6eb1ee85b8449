// What every page shares. Data only ever becomes text nodes, never markup.

const byId = (id) => document.getElementById(id);
const number = (count) => count.toLocaleString("en");
const wordsOf = (search) => search.toLowerCase().split(/\s+/).filter(Boolean);

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

function fillChoices(select, values) {
  const choices = [...new Set(values)].filter(Boolean).sort();
  for (const choice of choices) select.add(new Option(choice, choice));
  select.hidden = choices.length === 0;
}

// The address is the one place that holds the filter, so that Back, a reload and a link all work.
const address = () => new URLSearchParams(location.hash.slice(1));

function setAddress(changes, { replace = false } = {}) {
  const next = address();
  for (const [name, values] of Object.entries(changes)) {
    next.delete(name);
    for (const value of [values].flat().filter(Boolean)) next.append(name, value);
  }
  history[replace ? "replaceState" : "pushState"]({ shown: history.state?.shown }, "", `#${next}`);
}

/** Keeps with this step of the history what Back must bring back, and the address does not hold. */
const remember = (state) => history.replaceState({ ...history.state, ...state }, "");

/** Ties each control to the parameter named by its id, and calls `show` whenever they change. */
function followAddress(controls, show) {
  const [search] = controls;
  function restore() {
    for (const control of controls) {
      control.value = address().get(control.id) ?? "";
      if (control.selectedIndex < 0) control.value = "";
    }
    // A step that remembers nothing is one that the reader has only just arrived at.
    show(!history.state);
    remember({});
  }
  for (const control of controls) {
    control.addEventListener("input", () => {
      // A search is one step of the history, not one for each letter.
      const replace = control === search && address().has(search.id);
      setAddress({ [control.id]: control.value, case: null }, { replace });
      show(false);
    });
  }
  addEventListener("popstate", restore);
  const links = [...document.querySelectorAll("a[href^='#']")];
  for (const [place, link] of links.entries()) {
    link.addEventListener("click", (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      remember({ link: place });
      history.pushState(null, "", link.hash);
      restore();
    });
  }
  addEventListener("popstate", () => links[history.state.link]?.focus({ preventScroll: true }));
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === search || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    search.focus();
  });
  restore();
}

byId("theme").addEventListener("input", (event) => {
  document.documentElement.style.colorScheme = event.target.value;
});
