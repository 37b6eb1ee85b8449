// One case: its line in the list, and what is shown when it is opened.

const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s"{}[\],:]+/g;

const badge = (state) => element("span", `badge ${state}`, state);
const remark = (text) => element("p", "as-written", ...isolated(text));
const sideBySide = (panes) => panes.length > 0 && element("div", "sides", ...panes);

/** What a sentence quotes keeps its own direction, so that Arabic in English is not reordered. */
function isolated(text) {
  const pieces = text.split(/(`[^`\n]+`|"[^"\n]+"|“[^”\n]+”)/);
  return pieces.map((piece, place) => (place % 2 ? element("bdi", "", piece) : piece));
}

for (const reason of document.querySelectorAll(".broken .as-written")) {
  reason.replaceChildren(...isolated(reason.textContent));
}

/** JSON on one line is indented. Its tokens are kept, since parsing would round long numbers. */
function indented(text) {
  if (!/^[{[][^\n]*\s*$/.test(text)) return text;
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const newLine = () => "\n" + "  ".repeat(Math.min(depth, 20));
  const laidOut = text.match(JSON_TOKEN).map((token) => {
    const [opens, closes] = [["{", "["].includes(token), ["}", "]"].includes(token)];
    depth += opens - closes;
    if (opens || token === ",") return token + newLine();
    if (closes) return newLine() + token;
    return token === ":" ? ": " : token;
  });
  return laidOut.join("");
}

/** `words` are [text, changed] pairs, or null for a part that this reply lacks. */
function drawWords(words, className = "") {
  if (!words) return element("pre", "absent", "(none)");
  if (words.length === 1 && !words[0][1]) return element("pre", className, indented(words[0][0]));
  const pieces = words.map(([text, changed]) => (changed ? element("mark", "", text) : text));
  return element("pre", className, ...pieces);
}

const pane = (label, ...content) => element("div", "", element("h4", "", label), ...content);
const textPane = ([label, text]) => pane(label, drawWords([[text, false]]));

function drawSides({ columns, parts, more }) {
  const drawn = parts.map(({ label, cells }) => {
    if (cells.length === 1) {
      const same = columns.length === 2 && !label.endsWith("user");
      return pane(same ? `${label} (the same)` : label, drawWords(cells[0]));
    }
    const name = (side) => (label === "Output" ? columns[side] : `${label} · ${columns[side]}`);
    const tones = ["was", "is"];
    return sideBySide(cells.map((words, side) => pane(name(side), drawWords(words, tones[side]))));
  });
  const rest = more > 0 && element("p", "quiet", `… and ${number(more)} more.`);
  return element("div", "difference", ...drawn, rest);
}

function drawOutputs({ sides, outputs = [] }) {
  const whole = sideBySide(outputs.map(textPane));
  if (!sides) return [whole];
  return [drawSides(sides), element("details", "", element("summary", "", "Outputs, unmarked"), whole)];
}

function drawVariant({ name, status, counts, words, remarks }) {
  const title = element("h4", "", badge(status), " ", element("bdi", "", name), ` ${counts}`);
  return element("div", "", title, drawWords(words), element("div", "", ...remarks.map(remark)));
}

function drawTrial(trial) {
  const checks = trial.checks.map(([status, name, reason]) =>
    element("li", "", badge(status), element("code", "", name), element("span", "as-written", ...isolated(reason))),
  );
  const summary = element(
    "summary",
    "",
    badge(trial.status),
    element("span", "preview", trial.texts[0]?.[1].slice(0, 200)),
    element("span", "facts", trial.facts),
  );
  const body = element("div", "body", ...trial.texts.map(textPane), element("ul", "checks", ...checks));
  return element("details", "trial", summary, body);
}

function drawBody(row, trials) {
  const command = ([label, text]) => pane(label, element("pre", "command", text));
  return element(
    "div",
    "body",
    ...(row.remarks ?? []).map(remark),
    sideBySide(row.given.map(textPane)),
    ...drawOutputs(row),
    sideBySide((row.variants ?? []).map(drawVariant)),
    ...(row.commands ?? []).map(command),
    trials.length > 0 && element("h4", "", `Trials (${number(trials.length)})`),
    trials.length > 0
      ? element("div", "trials", ...trials.map(drawTrial))
      : element("p", "quiet", "No trials are stored here."),
    element("p", "quiet", row.source),
  );
}

function drawSummary(row) {
  const name = element("strong", "", row.key);
  const preview = element("span", "preview", row.preview ?? row.given[0]?.[1].slice(0, 200));
  if (row.cells) {
    const cells = row.cells.map(([counts, tone]) => element("span", `cell ${tone}`, counts));
    return element("summary", "", name, preview, element("span", "cells", ...cells));
  }
  const tags = row.tags.slice(0, 3).map((tag) => element("span", "tag", tag));
  const counts = element("span", "facts", row.counts);
  return element("summary", "", badge(row.state), name, preview, ...tags, counts);
}
