"""The CPU time that the `answer` check takes, with no process and no call.

python -m tests.benchmarks.grading

Figures are medians. The long replies never give the answer, so all of each is read.
"""

import time
from statistics import median

from tabulate import tabulate

from evalgate.checks.grader import Grader
from evalgate.records.cases import Case
from evalgate.records.trials import Reply
from tests.checks.grading import NOWHERE, SUITE

SIZE = 100_000
PARAGRAPHS = {
    "prose": "As far as I know, you have 130 days to send the parcel back, and we pay for it.\n",
    "markdown": "- **Returns:** you’ve *130 days* — see `return_policy` for the “small print”.\n",
    "table": "| Order 1042 | 3 items | $1,204.50 | 130 days | 2026-05-01 |\n",
    "negations": "You are not eligible, as twenty-one of thirty days in June 2021 have passed.\n",
    "Japanese": "返品は１３０日以内に受け付けます。送料は当社が負担しますので、ご安心ください。\n",
}
VALUES = ("a full refund", "30 days", "48", "No", "B", "4 June 2021", "eligible")


def seconds(expected, output, times=1):
    case, reply = Case(id="a", input="?", expected=expected), Reply(output=output)
    grader = Grader(SUITE, [case], NOWHERE)

    def once():
        started = time.process_time()
        for _ in range(times):
            grader.grade(case, reply, None)
        return (time.process_time() - started) / times

    return median(once() for _ in range(11))


def main():
    rows = []
    for name, paragraph in PARAGRAPHS.items():
        output = paragraph * (SIZE // len(paragraph.encode()))
        rows.append([name, *(f"{seconds(value, output) * 1e3:.1f} ms" for value in VALUES)])
    print(tabulate(rows, ["100 kB of", *VALUES], "github"))
    sentence = "You can return it within 30 days."
    each = seconds("30 days", sentence, 1000) * 1e6
    print(f"\nOne sentence: {each:.0f} µs.")


if __name__ == "__main__":
    main()
