// Runs in jest's main process, which alone hears of a file that did not load.
const shared = require("./node_tests.cjs");

module.exports = class Reporter {
  constructor() {
    shared.log("started");
  }

  onTestResult({ path }, { testExecError: error, testResults }) {
    if (error && !testResults.length) {
      shared.log("broken file", { id: shared.nameOf(path), ...shared.endingOf(error, false) });
    }
  }

  onRunComplete() {
    shared.log("finished");
  }
};
