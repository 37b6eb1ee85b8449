// What evalgate's plugins for vitest and jest share. They log the events that its pytest plugin does.
// This runs under the user's own Node, so it needs nothing but Node's standard library.
const { AsyncLocalStorage } = require("node:async_hooks");
const { appendFileSync, existsSync, readFileSync, realpathSync } = require("node:fs");
const { join, relative } = require("node:path");
const { stripVTControlCharacters } = require("node:util");
const { threadId } = require("node:worker_threads");

const LAUNCH = process.env.EVALGATE_LAUNCH;
const FOLDER = realpathSync(process.env.EVALGATE_FOLDER);
const DEEPEST = 20;
const MODEL_PATH = /\/(completions|responses|messages|api\/(chat|generate))$|:\w*generateContent$/i;
const CONNECTION_CODE = /^(E(CONN|TIMEDOUT|NOTFOUND|AI_AGAIN|PIPE|\w+UNREACH)|UND_ERR_(CONN|SOCK))/;

const wantedFile = join(LAUNCH, "wanted.json");
const wanted = existsSync(wantedFile) ? new Set(JSON.parse(readFileSync(wantedFile, "utf8"))) : null;
// Holds the id of the test on whose behalf the code is running, even among concurrent tests.
const running = new AsyncLocalStorage();

function log(kind, keys = {}) {
  const file = join(LAUNCH, `events-${process.pid}-${threadId}`);
  appendFileSync(file, `${JSON.stringify({ kind, ...keys })}\n`);
}

const isWanted = (id) => !wanted || wanted.has(id);
const nameOf = (file) => relative(FOLDER, file);

/** The tests in a block of either framework's tree. */
function* testsIn(block, above = [], isSkipped = false) {
  for (const test of block.children ?? block.tasks) {
    const skips = isSkipped || ["skip", "todo"].includes(test.mode);
    const titles = [...above, test.name];
    if (test.children ?? test.tasks) yield* testsIn(test, titles, skips);
    else yield { test, titles, skips };
  }
}

/** Logs a file's tests, and skips the unwanted. `prepare` readies one, and says more about it. */
function collect(root, path, project, prepare) {
  // Tests may share their titles.
  const uses = new Map();
  const file = nameOf(path);
  const tests = [...testsIn(root)].map(({ test, titles, skips }) => {
    const name = [file, ...titles].join(" > ") + (project ? ` [${project}]` : "");
    uses.set(name, (uses.get(name) ?? 0) + 1);
    const id = uses.get(name) > 1 ? `${name} (${uses.get(name)})` : name;
    const more = prepare(test, id, titles);
    if (!isWanted(id)) test.mode = "skip";
    return { id, file, titles, row: test.evalgateRow, skips, ...more };
  });
  log("collected", { tests });
}

/** The value as JSON, and the same in every process and checkout. */
function plain(value, above = []) {
  if (typeof value === "string") return value.replaceAll(`${FOLDER}/`, "");
  // A function's text is what a compiler made of it, which changes with the file's imports.
  if (typeof value === "function") return "a function";
  if (typeof value === "bigint" || typeof value === "symbol") return String(value);
  if (value === null || typeof value !== "object") return value ?? null;
  if (above.length > DEEPEST || above.includes(value)) return "…";
  const inner = (part) => plain(part, [...above, value]);
  // jest runs tests in another realm, where `instanceof` does not work.
  const kind = Object.prototype.toString.call(value).slice(8, -1);
  if (kind === "RegExp") return String(value);
  if (kind === "Date") return value.toJSON();
  if (["Array", "Set", "Map"].includes(kind)) return [...value].map(inner);
  return Object.fromEntries(Object.entries(value).map(([key, part]) => [key, inner(part)]));
}

/** Notes its row on each test that `test.each` defines. `defined` lists the current block's tests. */
function noteRows(test, defined) {
  for (const method of ["each", "for"].filter((name) => test?.[name])) {
    const original = test[method];
    test[method] = function (table, ...cells) {
      const define = original.call(this, table, ...cells);
      return (...rest) => {
        const before = defined().length;
        define(...rest);
        const tests = defined().slice(before);
        // A table in a template literal arrives as one flat list of cells.
        const width = cells.length / tests.length;
        const rowAt = (at) => (width ? cells.slice(at * width, (at + 1) * width) : table[at]);
        tests.forEach((each, at) => (each.evalgateRow = plain(rowAt(at))));
      };
    };
  }
}

/** Logs what models answer through `fetch`, so that a test need not say. It changes no call. */
function listenToModels(globals) {
  const original = globals.fetch;
  if (!original || original.evalgateListens) return;
  globals.fetch = async function (request, ...rest) {
    const id = running.getStore();
    const path = String(request?.url ?? request).split("?")[0];
    if (!id || !MODEL_PATH.test(path)) return original.call(this, request, ...rest);
    let reply;
    try {
      reply = await original.call(this, request, ...rest);
    } catch (error) {
      log("model call", { id, failed_calls: failedCalls(error) });
      throw error;
    }
    const { ok, status } = reply;
    const note = (body) => {
      const failure = { text: `HTTP ${status} from the model`, reply: { status, headers: {}, body } };
      log("model call", ok ? { id, said: textIn(body) } : { id, failed_calls: [failure] });
    };
    // A stream that the application abandons has nothing more to show.
    reply.clone?.().text().then(note).catch(() => {});
    return reply;
  };
  globals.fetch.evalgateListens = true;
}

/** The answer in a reply of OpenAI's, Anthropic's, Gemini's or Ollama's shape, streamed or not. */
function textIn(body) {
  const parsed = (text) => {
    try {
      return JSON.parse(text);
    } catch {
      return undefined;
    }
  };
  const said = (value) => {
    if (typeof value === "string") return value;
    if (Array.isArray(value)) return value.map(said).join("");
    // A stream of OpenAI's Responses also repeats its text whole, in events of other types.
    const isRepeat = /^response\.(?!output_text\.delta)/.test(value?.type);
    if (!value || isRepeat || value.thought || value.type === "reasoning") return "";
    const first = (value.choices ?? value.candidates)?.[0];
    const { output, message, delta, content, parts, text, response } = value;
    return said(first ?? output ?? message ?? delta ?? content ?? parts ?? text ?? response);
  };
  return said(parsed(body) ?? body.split("\n").map((line) => parsed(line.replace(/^data:/, ""))));
}

/** The error and those behind it. The AI SDK keeps the last of its retries in `lastError`. */
function chainOf(raised) {
  const chain = [raised];
  for (const error of chain) {
    const members = Array.isArray(error?.errors) && !error.lastError ? error.errors : [];
    const linked = [error?.lastError, error?.cause, ...members];
    chain.push(...linked.filter((each) => each && !chain.includes(each) && chain.length < 100));
  }
  return chain;
}

function summaryOf(error) {
  const said = error?.message === undefined ? error : `${error.name ?? "Error"}: ${error.message}`;
  return stripVTControlCharacters(typeof said === "object" ? JSON.stringify(plain(said)) : String(said));
}

/** Describes the calls that failed behind an error, as `failed_calls.py` does for Python. */
function failedCalls(raised) {
  return chainOf(raised).flatMap((error) => {
    const text = summaryOf(error).slice(0, 2000);
    const statuses = [error?.statusCode, error?.status, error?.response?.status];
    const status = statuses.find((each) => Number.isInteger(each) && each >= 400 && each < 600);
    if (status) {
      const body = plain(error.data ?? error.error ?? error.responseBody ?? text);
      return [{ text, reply: { status, headers: {}, body } }];
    }
    const isLost = CONNECTION_CODE.test(error?.code) || error?.message === "fetch failed";
    return isLost ? [{ text, connection: "not made" }] : [];
  });
}

/** How a test ended, given its first error. Only the framework can tell which are assertions. */
function endingOf(error, isAssertion) {
  const status = "fail";
  if (isAssertion) return { status, reason: stripVTControlCharacters(String(error.message)) };
  return { status, crashed: true, reason: summaryOf(error), failed_calls: failedCalls(error) };
}

module.exports = {
  collect,
  endingOf,
  isWanted,
  listenToModels,
  log,
  nameOf,
  noteRows,
  plain,
  running,
};
