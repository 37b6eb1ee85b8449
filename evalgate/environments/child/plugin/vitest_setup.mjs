// Runs in vitest's worker before each test file. It lists the file's tests and selects among them.
import { createRequire } from "node:module";
import * as vitest from "vitest";

const shared = createRequire(process.env.EVALGATE_PLUGINS)("./node_tests.cjs");
// vitest 4.1 moved these. The name is a variable, so that Vite does not look for the module.
const older = "vitest/suite";
const { getCurrentSuite, getFn, setFn } = vitest.aroundEach
  ? vitest.TestRunner
  : await import(/* @vite-ignore */ older);

// Without isolation, one worker runs this file again for each test file.
if (!vitest.test.evalgateListens) {
  vitest.test.evalgateListens = true;
  for (const test of new Set([vitest.test, vitest.it])) {
    shared.noteRows(test, () => getCurrentSuite().tasks, (task, row) => (task.evalgateRow = row));
  }
}
shared.listenToModels(globalThis);
vitest.aroundEach?.((run, { task }) => shared.running.run(task.meta.evalgateId, run));

function* testsIn(suite, titles = [], isSkipped = false) {
  for (const task of suite.tasks) {
    const skips = isSkipped || ["skip", "todo"].includes(task.mode);
    if (task.tasks) yield* testsIn(task, [...titles, task.name], skips);
    else yield { task, titles: [...titles, task.name], skips };
  }
}

/** Skips the blocks that have no test left, with their hooks. True if a test is left. */
function prune(task) {
  if (task.tasks && !task.tasks.filter(prune).length) task.mode = "skip";
  return !["skip", "todo"].includes(task.mode);
}

// vitest 4.1 wants a pattern as the first parameter, and gives the file as the second.
vitest.beforeAll(function ({}, second) {
  const file = second?.tasks ? second : arguments[0];
  const idOf = shared.idsFor(file.filepath, file.projectName);
  const tests = [...testsIn(file)].map(({ task, titles, skips }) => {
    const id = (task.meta.evalgateId = idOf(titles));
    // Only the first attempt counts, and `test.fails` would pass in an outage.
    Object.assign(task, { retry: 0, repeats: 0, fails: false });
    const run = getFn?.(task);
    if (run) setFn(task, (...given) => shared.running.run(id, run, ...given));
    if (!shared.isWanted(id)) task.mode = "skip";
    const place = { file: shared.nameOf(file.filepath), ...task.location };
    return { id, titles, row: task.evalgateRow, skips, ...place };
  });
  shared.log("collected", { tests });
  if (!file.tasks.filter(prune).length) {
    // Nothing else keeps the file's own `beforeAll` from running, and it may call a model.
    file.meta.evalgateUnwanted = true;
    throw new Error("evalgate wants no test of this file in this launch.");
  }
});
