// Runs in vitest's main process. It adds evalgate's setup file, and logs how each test ended.
import { fileURLToPath } from "node:url";
import shared from "./node_tests.cjs";

const SETUP = fileURLToPath(new URL("vitest_setup.mjs", import.meta.url));

const testsIn = (task) => (task.tasks ? task.tasks.flatMap(testsIn) : [task]);
const errorsOf = (task) => task.result?.errors ?? [];
// A `beforeAll` that throws leaves its tests skipped, with the error on their block.
const errorsAbove = ({ suite }) => (suite ? [...errorsOf(suite), ...errorsAbove(suite)] : []);

function isAssertion(error) {
  // With a cause, it is a `resolves` whose promise was rejected.
  if (error.cause) return false;
  // A custom matcher's error and a snapshot's are plain errors, with what was compared.
  return error.name === "AssertionError" || "actual" in error || "expected" in error;
}

function endingOf(test, file) {
  const [error] = [...errorsOf(test), ...errorsAbove(test), ...errorsOf(file)];
  const state = test.result?.state;
  if (error && state !== "pass") return shared.endingOf(error, isAssertion(error));
  if (state === "pass") return { status: "pass" };
  return state === "skip" ? { status: "skip", reason: test.result.note } : null;
}

export default class Reporter {
  onInit(vitest) {
    this.vitest = vitest;
    for (const project of [vitest, ...vitest.projects]) {
      const { config, vite = project.server } = project;
      config.setupFiles = [...new Set([SETUP, ...config.setupFiles])];
      // For a test in a DOM environment, Vite serves no other file from outside the project.
      vite.config.server.fs.allow.push(SETUP);
      config.includeTaskLocation = true;
      // Otherwise a message shows 40 characters of an answer, and `$name` in a title as few.
      config.chaiConfig = { ...config.chaiConfig, truncateThreshold: 0 };
      config.snapshotOptions.updateSnapshot = "none";
      // Hooks that run at once could not be kept from starting.
      if (config.sequence.hooks === "parallel") config.sequence.hooks = "list";
    }
    shared.log("started");
  }

  // vitest 2 calls only this, and vitest 3 calls both.
  onFinished(files, unhandled) {
    if (!this.hasEnded) this.onTestRunEnd(files, unhandled);
  }

  onTestRunEnd(_, unhandled) {
    this.hasEnded = true;
    for (const file of this.vitest.state.getFiles().filter((each) => !each.meta.evalgateUnwanted)) {
      this.report(file);
    }
    const [stray] = unhandled;
    shared.log("finished", { stray: stray && shared.endingOf(stray, false).reason });
  }

  report(file) {
    const tests = testsIn(file);
    const id = shared.nameOf(file.filepath);
    if (!tests.some((test) => test.meta.evalgateId)) {
      // No hook runs in a file that does not load, or whose tests are all skipped.
      const [error] = errorsOf(file);
      if (error) shared.log("broken file", { id, ...shared.endingOf(error, false) });
      else shared.log("skipped file", { id, reason: "all its tests are" });
      return;
    }
    for (const test of tests) {
      const { evalgateId, ...meta } = test.meta;
      const ending = shared.isWanted(evalgateId) && endingOf(test, file);
      const seconds = test.result?.duration / 1000;
      const properties = Object.entries(shared.plain(meta));
      if (ending) shared.log("phase", { id: evalgateId, seconds, properties, ...ending });
    }
  }
}
