"""`answer`, `choice`, and what `expected` implies."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from evalgate.errors import UsageError
from tests.checks.grading import check, graded, passes, reason

CITIES = ("York", "New York", "Oslo", "Rome")
# An expectation, replies that give it, and replies that do not.
ANSWERS = [
    ("6", ["It is 6.", "6kg", "$6.00", "pages 2-6", "६", "（６）"], ["76", "6.5", "0,6", "1/6"]),
    ("6", ["the 6th", "4,5,6"], ["-6", "10:6", "6,000", "H6", "under <6", "2^6", "10⁶", "6½"]),
    ("1200", ["1,200", "1 200 €", "1'200", "١٢٠٠"], ["11200", "1,2000"]),
    ("3.10", ["Python 3.10."], ["3.1", "3.10.2", "13.10"]),
    ("007", ["agent 007"], ["7"]),
    (2.5, ["2,5 m", "2½", "5/2"], ["12.5", "25"]),
    (
        "14 days",
        ["**14** days", "14\ndays", "7-14 days", "14\u2009DAYS"],
        ["114 days", "2.14 days"],
    ),
    ("500 g", ["Step 1\n500 g"], ["1 500 g", "500 gallons"]),
    ("$20", ["It is $20.", "$20.00"], ["$200", "$20.50", "$20,000"]),
    ("ship", ["It has shipped", "(Ship)"], ["friendship"]),
    ("go to", ["Go to bed"], ["go together"]),
    ("Да", ["да, конечно"], ["Далеко", "вода"]),
    ("ना", ["ना, नहीं"], ["नाम"]),
    ("大阪", ["それは大阪府です"], ["京都です"]),
    ("แมว", ["ฉันมีแมวสองตัว"], ["ฉันมีหมา"]),
    ("14日", ["期限は１４日です"], ["114日"]),
    ("iPhone", ["这是iPhone手机"], ["这是miPhone"]),
    ("It’s closed.", ["it's closed today", "It‘s _closed_"], ["It is open."]),
    ("好的。", ["好的"], ["不行"]),
    ("max_size", ["Set `max_size`"], ["maxsize"]),
    ("No", ["No.", "no", "There is no fee."], ["Nothing", "Yes, no problem.", "I know"]),
    ("Yes", ["No problem! Yes, you can."], ["Yesterday", "No. Some say yes.", "Yes or no"]),
    ("A", ["A", "(A)", "A is right", "Vitamin A helps"], ["a", "A fine guess is D.", "Also"]),
    ("B", ["答案是B", "**B**"], ["B is wrong. The answer is C.", "Not B.", "b"]),
    ("B", ["B is correct, as A is too small", "With X and Y, B"], ["A, B, C or D", "A or B"]),
    ("C", ["Written in C.", "C, not C++"], ["C++", "I use C#.", "C++20", "C♯"]),
    ("grade A", ["Grade A!", "grade A+B"], ["grade A+"]),
    ("A+", ["An A+."], ["A++", "A"]),
    ("you can", ["You can.", "You can't, but you can ask"], ["You can’t", "You cannot"]),
    ("İzmir", ["izmir", "İZMİR", "Izmir"], ["ızmır"]),
    ("kır", ["KIR"], ["kir", "KİR"]),
    ("Πάτρα", ["ΠΑΤΡΑ", "πάτρα"], ["πατρά"]),
    ("كتاب", ["كِتَاب", "كتـاب"], ["كاتب"]),
    ("סֵפֶר", ["סֵפֶר"], ["סַפָּר"]),
    ("五天", ["需要五天"], ["十五天"]),
    ("12 kg", ["12kg"], ["112kg"]),
    ("9 day", ["a 9-day trial"], ["a 19-day trial"]),
    ("R&D", ["In R&amp;D.", "R&#38;D"], ["R&amp;B"]),
    ("&lt;b&gt;", ["Write &lt;b&gt;"], ["<b>"]),
    ("user_id", [r"Send user\_id"], ["user id"]),
    (r"a\.b", [r"Use a\.b"], ["a.b"]),
    ("$40", [r"\$40", "~~$50~~ $40", "~$40~"], ["~~$40~~ $50"]),
    (7, ["~~8~~ 7"], ["~~7~~ 8", "&#55296;", "&lt;7"]),
    ("B", ["~~A~~ B"], ["~~B~~ A"]),
    ("8%", ["8 %"], ["18 %"]),
    ("4A", ["seat 4a"], ["of 4 a few"]),
    ("True", ["It is true."], ["That is not true.", "It isn't **true**"]),
    ("no", ["No, and I have no idea why."], ["I have no idea.", "No way to tell, sorry"]),
    ("C", ["A is wrong, so C"], ["C is incorrect", "(C) isn't right", "It is 20°C"]),
    (["A", "C"], ["A and C"], ["A and B"]),
    (True, ["True."], ["untrue", "False, it is not true."]),
    (["red", "blue"], ["Blue and red"], ["red", "blue, bored"]),
    ({"é": "é"}, ['{"e\\u0301": "e\\u0301", "more": 1}'], ['{"é": "e"}', "é"]),
    ('{"n": 2}', ['```json\n{ "n" : 2.0 }\n```'], ['{"n": 21}']),
    ("[1, 2]", ["[1,2]", "It is [1, 2]."], ["[1, 2, 3]"]),
    ([{"n": 1}], ['[{"n": 1}]'], ["[]"]),
    # Whole words, in any of their forms.
    ("Go", ["Use Go."], ["Use Google."]),
    ("car", ["two cars", "the car's door"], ["a carpet", "caring", "cared", "card"]),
    ("policy", ["Our policies"], ["the police"]),
    ("cancel", ["cancelled", "canceled", "cancelling"], ["cancer"]),
    ("approved", ["We approve it", "approving"], ["disapproved", "unapproved"]),
    ("positive", ["Positives: none"], ["position", "positively"]),
    ("new", ["It is new"], ["the news", "newt"]),
    ("Manning", ["the Mannings"], ["a man"]),
    ("no idea", ["I have no idea."], ["An idea"]),
    ("ice-cream", ["icecream", "ice creams"], ["ice"]),
    ("Ann W. Lee", ["Ann W Lee"], ["Ann H. W. Lee"]),
    ("big cats " * 40 + "run", ["big cat " * 40 + "runs"], ["big cats " * 40 + "sit run"]),
    ("Step one: $5", ["step 1: $5", "Step one $5"], ["Step two: $5"]),
    ("Austria", ["Austria's"], ["Australia"]),
    ("a week", ["one more week", "within a week"], ["six weeks"]),
    ("Москва", ["в Москве"], ["москвич"]),
    ("кот", ["два кота"], ["который"]),
    # Not where it is negated or scaled.
    ("covered", ["Not to worry, it is covered.", "not only covered"], ["It isn't covered"]),
    ("covered", ["whether or not covered", "No\ncovered"], ["never covered", "no longer covered"]),
    ("fee", ["No, a fee applies.", "no fee now, a fee later"], ["There is no fee", "not a fee"]),
    ("paid", ["paid"], ["has not been paid", "cannot be paid", "not yet paid", "NOT_PAID"]),
    ("toxic", ["toxic"], ["non-toxic", "nontoxic", "**not** toxic", "Toxic is wrong"]),
    ("not covered", ["It is not covered.", "not_covered", "It isn't covered"], ["It is covered."]),
    ("Oslo", ["In Oslo, not in Rome"], ["It is in Rome, not in Oslo", "She isn't from Oslo"]),
    ("14 days", ["within 14 days"], ["not within 14 days"]),
    ("Oslo", ["Oslo, not Rome"], ["Rome rather than Oslo", "Rome, not Oslo"]),
    ("10", ["No 10", "10 km", "10 m"], ["10 billion", "10 %", "ten percent", "10k", "minus 10"]),
    ("$4", ["$4 each"], ["$4 million", "$4bn", "$4k", "$4M"]),
    # Across number words, dates, accents, punctuation and articles.
    ("7", ["Seven.", "a seven-day trial"], ["seventy", "forty-seven", "seven hundred"]),
    ("seven", ["7", "SEVEN"], ["twenty-seven", "17", "seven and a half"]),
    ("1", ["Just one."], ["No one knows", "First, sit down", "one of them", "someone"]),
    ("two weeks", ["2 weeks", "a two-week wait"], ["twenty-two weeks", "12 weeks"]),
    ("120 cm", ["one hundred and twenty cm"], ["twenty cm"]),
    ("2.5 million", ["2,500,000", "2.5 million"], ["2.5", "2.5 billion", "12.5 million"]),
    ("1,500 km", ["1500 km", "1 500km"], ["11,500 km"]),
    ("3rd floor", ["the third floor"], ["the twenty-third floor"]),
    ("first", ["She came first.", "1st"], ["twenty-first"]),
    ("15 percent", ["15%", "fifteen per cent"], ["15", "115%"]),
    ("9 May 1999", ["May 9th, 1999", "the 9th of May, 1999", "1999-05-09"], ["May 19, 1999"]),
    ("Sept. 3, 2020", ["3 September 2020", "03 Sep 2020"], ["3 September 2021", "3 Oct 2020"]),
    ("2020-03-01", ["March 1, 2020", "2020-03-01T10:00"], ["January 3, 2020"]),
    ("March 2020", ["March 1, 2020", "March, 2020"], ["March 2021"]),
    ("March 1", ["1 March 2020", "the first of March"], ["March 12", "March 1999", "21 March"]),
    ("1914-1918", ["from 1914 to 1918", "1914 – 1918"], ["1914-1919"]),
    ("Malmo", ["Malmö"], ["Malta"]),
    ("Łódź", ["LODZ"], ["Lod"]),
    ("C. S. Forest", ["C.S. Forest", "CS Forest"], ["C. T. Forest"]),
    ("U.S.", ["the US", "the U.S. is"], ["Tell us"]),
    ("USA", ["the U.S.A."], ["usage"]),
    ("St. Ives, Cornwall", ["St Ives (Cornwall)"], ["St Ives, Devon"]),
    ("New Town", ["new-town"], ["It is new. Town is old."]),
    ("e-mail", ["email", "E mail"], ["mail"]),
    ("checkin", ["check-in"], ["check"]),
    ("salt & vinegar", ["salt and vinegar"], ["salt or vinegar"]),
    ("The Bank of the North", ["Bank of North"], ["the Bank of the South"]),
    ("A minor", ["in A minor"], ["in B minor"]),
    ("in Oslo", ["Oslo"], ["Rome"]),
    ("in stock", ["It is in stock"], ["out of stock", "not in stock"]),
    (".NET", ["Use .NET"], ["the net"]),
    ("-5 degrees", ["−5 degrees"], ["5 degrees"]),
    ("2*(3+4)", ["2*(3 + 4)"], ["2*3+4"]),
    ("(1, 2)", ["(1,2)", "at (1, 2)"], ["(1, 2, 3)"]),
    ("10:30", ["at 10:30"], ["10 30", "10:300"]),
    ("(C)", ["C", "It is (c).", "Answer: C"], ["D, not C", "(C) or (D)"]),
    ("(c)", ["Answer: C", "(c)"], ["(c) is wrong, so (d)"]),
]


@pytest.mark.parametrize(("expected", "right", "wrong"), ANSWERS)
def test_an_answer_is_read_as_a_person_would(expected, right, wrong):
    assert [each for each in right + wrong if passes(each, expected=expected)] == right


PIECES = [*"aAI 10.,-'(%*é٣大́\\", "the ", "not ", "one", " million", "May ", "first", "cats"]
texts = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(texts, texts)
def test_any_value_is_given_by_itself_and_no_output_crashes_the_check(value, other):
    assume(any(map(str.isalnum, value)))
    assert graded(other, expected=value).status in ("pass", "fail")
    assert passes(value, expected=value)


def test_a_reason_says_what_was_looked_for_and_what_came_nearest():
    long = "Thank you for asking. " * 9 + "You have 114 days. " + "Anything else? " * 9
    said = reason(long, expected="14 days")
    assert said.startswith('the output does not contain "14 days"; nearest is "…')
    assert "You have 114 days." in said and len(said) < 140
    assert reason("Either 3 or 41", expected=40).endswith("nearest is 41")
    assert reason("It is (C).", expected="A") == "expected A, but the output picks C"
    assert 'nearest is "We refuse."' in reason("We refuse.", check("contains", "refund"))


def test_a_middle_name_is_optional_only_where_the_question_asks_who():
    def gives(expected, reply, question="Who wrote it?"):
        return passes(reply, expected=expected, input=question)

    assert gives("Ada Mae Quill", "Ada Quill") and gives("Ada Mae Quill", "Ada M. Quill")
    assert gives("Ada Quill", "Ada Mae Quill")
    assert not any(gives("Ada Mae Quill", f"Ada {x} Quill") for x in ("Mary", "J.", "met", "and"))
    assert not gives("Gold Plus Plan", "the Gold Plan", "Which plan do I have?")


LABELS = ["urgent", "routine", "not_urgent", "urgent", "routine", "not_urgent"]


@pytest.mark.parametrize(
    ("reply", "picked"),
    [
        ("Urgent", "urgent"),
        ("not urgent", "not_urgent"),
        ("Routine. Nothing urgent came up.", "routine"),
        ("It sounds urgent at first, but the label is routine.", "routine"),
        ("This one is clearly routine, despite the urgent tone.", "routine"),
        ("I would classify it as urgent, as routine work can wait", "urgent"),
        ('{"why": "it is no routine matter, and urgent", "label": "urgent"}', "urgent"),
        ("urgent or routine", None),
        ("The label is urgent or routine.", None),
        ("urgent: 0.1\nroutine: 0.9", None),
        ("It is not routine.", None),
    ],
)
def test_a_label_is_read_as_a_pick_among_the_suites_labels(reply, picked):
    right = [label for label in LABELS[:3] if passes(reply, expected=label, others=LABELS)]
    assert right == ([picked] if picked else [])


def test_answers_that_do_not_recur_are_no_labels():
    assert passes("Oslo lies north of Rome", expected="Oslo", others=["Oslo", "Rome", "Bern"])


def test_the_labels_are_those_of_the_whole_dataset(suite, project, model):
    suite([{"id": f"c{n}", "input": f"{n}", "expected": each} for n, each in enumerate(LABELS)])
    model.answer = lambda request: "urgent or routine"
    assert "does not choose" in project.json("run", "--case", "c0").cases["c0"]["failure"]["reason"]


def test_lists_and_negation():
    assert passes("blue", check("answer", ["red", "blue"], match="any"))
    assert passes("bored", check("not_answer", ["red", "blue"]))
    assert 'gives "blue"' in reason("Blue.", check("not_answer", ["red", "blue"]))


@pytest.mark.parametrize(
    ("reply", "picked"),
    [
        ("c", "C"),
        ("(d)", "D"),
        ("**B)** New York", "B"),
        ("I would go to New York.", "B"),
        ("A good guess is Oslo.", "C"),
        ("A is tempting and so is B, but the answer is **D**.", "D"),
        ("Answer: A\nNo, wait. The final answer is C", "C"),
        ("A. York\nB. New York\nC. Oslo\nD. Rome\n\nB", "B"),
        ("D. Neither A nor B is in Italy, unlike C's rival.", "D"),
        ("Zwischen A und B? Antwort: B", "B"),
        ("正确答案是C。", "C"),
        (r"So not A: $\boxed{\text{D}}$", "D"),
        ('{"why": "A is too small", "answer": "B"}', "B"),
        ("The answer is A or B.", None),
        ("A, B, C, D", None),
        ("A. York\nB. New York\nC. Oslo\nD. Rome", None),
        ("It is not Rome.", None),
        ("A hard one. I cannot say.", None),
    ],
)
def test_choice_reads_the_one_option_that_a_reply_picked(reply, picked):
    right = [letter for letter in "ABCD" if passes(reply, expected=letter, choices=CITIES)]
    assert right == ([picked] if picked else [])


def test_an_option_goes_by_letter_text_or_position():
    assert all(passes("C", check("choice", value, options=CITIES)) for value in ("C", "oslo", 2))
    assert passes("It is 12.", check("choice", "B", options=[2, 12, 1.2]))
    assert passes("No, yes would be wrong.", check("choice", "no"))
    assert 'expected D "rome", but the output picks C' in reason(
        "Oslo", expected="D", choices=CITIES
    )
    with pytest.raises(UsageError, match="not one of the options"):
        graded("", check("choice", "E", options=CITIES))
    with pytest.raises(UsageError, match="Give the check `options`"):
        graded("", check("choice", "Oslo"))


@pytest.mark.parametrize(
    ("answers", "reply", "right"),
    [
        (["Yes", "No", "No", "no", "yes"], "Yes, no doubt, as far as I know.", 2),
        (["Yes", "No", "No", "no", "yes"], "No. Close your eyes and say yes later.", 3),
        (list("ABCDABCA"), "A careful reading shows that the answer is C.", 2),
        (list("ABCDABCA"), "It may be A or B, and C and D are likely too.", 0),
        (list("ABCDABCA"), "A bad and decidedly odd question.", 0),
    ],
)
def test_a_fixed_reply_scores_its_true_share(suite, project, model, answers, reply, right):
    suite([{"input": f"question {n}", "expected": each} for n, each in enumerate(answers)])
    model.answer = lambda request: reply
    assert project.json("run", expect=0).suite["summary"]["passed"] == right


@pytest.mark.parametrize(
    ("beside", "implied"),
    [
        (check("length", max=80), True),
        (check("not_contains", "sorry"), True),
        (check("refusal", False), True),
        (check("json"), True),
        (check("tool_call", name="find"), True),
        (check("contains"), False),
        (check("not_equals"), False),
        (check("token_f1"), False),
        (check("tool_call"), False),
        (check("regex", "week"), True),
        (check("refusal"), True),
    ],
)
def test_expected_is_used_unless_another_check_reads_it(beside, implied):
    applied = [result.check for result in graded("Never.", beside, expected="2 weeks").checks]
    assert applied[1:] == ["answer"] * implied
