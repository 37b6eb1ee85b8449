// Wraps jest's own test runner, jest-circus, to select each file's tests and log how they end.
const { realpathSync } = require("node:fs");
const { createRequire } = require("node:module");
const shared = require("./node_tests.cjs");

// With pnpm, a package is found only from the one that depends on it.
const circus = ["jest", "jest-cli", "jest-config", "jest-circus/runner"].reduce(
  (from, name) => createRequire(from).resolve(name),
  realpathSync(process.env.EVALGATE_PROGRAM),
);
const runCircus = require(circus).default ?? require(circus);

function prepare(test, id, titles, state, file) {
  const { fn } = test;
  test.evalgateId = id;
  // `test.failing` would pass in an outage.
  test.failing = false;
  // jest tells by a function's length whether it takes `done`, and a proxy keeps that.
  const apply = (_, self, given) => shared.running.run(id, () => fn.apply(self, given));
  test.fn = new Proxy(fn, { apply });
  // jest takes a stack where the test is defined.
  const [, after = ""] = String(test.asyncError?.stack).split(`${file}:`);
  const [line, column] = after.match(/^(\d+):(\d+)/)?.slice(1).map(Number) ?? [];
  const isLeftOut =
    (state.hasFocusedTests && test.mode !== "only") ||
    state.testNamePattern?.test(titles.join(" ")) === false;
  return isLeftOut ? { line, column, skips: true } : { line, column };
}

function endingOf(test) {
  if (!test.errors.length) return { status: "pass" };
  // Beside an error, jest may keep a second one that only holds the test's stack.
  const [error] = test.errors.flat().filter((each) => each !== undefined);
  const isRejection = /Received promise rejected instead of resolved/.test(error?.message);
  const isAssertion =
    error?.name === "AssertionError" ||
    (typeof error === "object" && error !== null && "matcherResult" in error) ||
    /^(\x1b\[\d+m)*expect[(.]/.test(error?.message);
  return shared.endingOf(error, isAssertion && !isRejection);
}

module.exports = (globalConfig, config, environment, runtime, file, ...rest) => {
  const theirs = environment.handleTestEvent?.bind(environment);
  environment.handleTestEvent = (event, state) => {
    const { global } = environment;
    if (event.name === "setup") {
      const defined = () => state.currentDescribeBlock.children;
      for (const test of new Set([global.test, global.it, global.test.concurrent])) {
        shared.noteRows(test, defined);
      }
      shared.listenToModels(global);
    } else if (event.name === "run_start") {
      // Only a test's first attempt counts, so `jest.retryTimes` would pay for nothing.
      global[Symbol.for("RETRY_TIMES")] = 0;
      const ready = (test, id, titles) => prepare(test, id, titles, state, file);
      shared.collect(state.rootDescribeBlock, file, config.displayName?.name, ready);
    } else if (event.name === "test_done") {
      const { evalgateId: id, duration } = event.test;
      shared.log("phase", { id, seconds: duration / 1000, ...endingOf(event.test) });
    }
    return theirs?.(event, state);
  };
  return runCircus(globalConfig, config, environment, runtime, file, ...rest);
};
