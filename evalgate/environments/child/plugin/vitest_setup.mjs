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
    shared.noteRows(test, () => getCurrentSuite().tasks);
  }
}
shared.listenToModels(globalThis);
vitest.aroundEach?.((run, { task }) => shared.running.run(task.meta.evalgateId, run));

function prepare(task, id) {
  task.meta.evalgateId = id;
  // Only the first attempt counts, and `test.fails` would pass in an outage.
  Object.assign(task, { retry: 0, repeats: 0, fails: false });
  const run = getFn?.(task);
  if (run) setFn(task, (...given) => shared.running.run(id, run, ...given));
  return task.location;
}

/** Skips the blocks that have no test left, with their hooks. True if a test is left. */
function prune(task) {
  if (task.tasks && !task.tasks.filter(prune).length) task.mode = "skip";
  return !["skip", "todo"].includes(task.mode);
}

// vitest 4.1 wants a pattern as the first parameter, and gives the file as the second.
vitest.beforeAll(function ({}, second) {
  const file = second?.tasks ? second : arguments[0];
  shared.collect(file, file.filepath, file.projectName, prepare);
  if (!file.tasks.filter(prune).length) {
    // Nothing else keeps the file's own `beforeAll` from running, and it may call a model.
    file.meta.evalgateUnwanted = true;
    throw new Error("evalgate wants no test of this file in this launch.");
  }
});
