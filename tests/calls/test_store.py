"""The folder of stored answers, and which requests share an entry."""

import random
import shutil
import time

import pytest

from evalgate.calls.answers import AnswerStore, StoredAnswer
from evalgate.calls.requests import key_of
from evalgate.environments.model_calls import Request

KEY = "a" * 32
ASKED = Request("POST", "http://127.0.0.1:1/v1/messages", (("anthropic-beta", "one"),), b"{}")


def bodies(store):
    return [store.read(entry).body for entry in store.entries(KEY, time.time())]


def test_the_oldest_answers_go_until_the_rest_fit_and_other_files_stay(tmp_path):
    store = AnswerStore(tmp_path)
    added = [random.Random(seed).randbytes(40_000) for seed in range(5)]
    for body in added:
        store.add(KEY, StoredAnswer("text/plain", body))
    (store.folder / KEY / "notes.txt").touch()

    assert store.prune(before=0, most_bytes=100_000) == 3
    assert bodies(store) == added[3:]
    assert (store.folder / KEY / "notes.txt").exists()


def test_a_store_is_scanned_only_when_a_sample_shows_the_need(tmp_path, monkeypatch):
    store = AnswerStore(tmp_path)
    for number in range(200):
        store.add(f"{number:032x}", StoredAnswer("", b"small"))
    with monkeypatch.context() as patch:
        patch.setattr(store, "prune", lambda *_: pytest.fail("It looked at every file."))
        store.prune_if_due(before=0)

    store.prune_if_due(before=0, most_bytes=100 * 8192)
    assert len([*store.folder.iterdir()]) == 80
    store.prune_if_due(before=time.time())
    assert not any(store.folder.iterdir())


def test_joining_two_stores_does_not_bring_replaced_answers_back(tmp_path):
    main, own = AnswerStore(tmp_path / "main"), AnswerStore(tmp_path / "own")
    main.add(KEY, StoredAnswer("", b"old"))
    shutil.copytree(main.folder, own.folder)
    own.start_anew(KEY, time.time())
    own.add(KEY, StoredAnswer("", b"new"))
    shutil.copytree(main.folder, own.folder, dirs_exist_ok=True)
    assert bodies(own) == [b"new"]


@pytest.mark.parametrize(
    ("change", "same"),
    [
        ({"body": b"{ }"}, False),
        ({"url": "http://127.0.0.1:2/v1/messages"}, False),
        ({"url": f"{ASKED.url}?api-version=2"}, False),
        ({"headers": (("anthropic-beta", "two"),)}, False),
        ({"url": f"{ASKED.url}?key=secret"}, True),
        ({"headers": (("X-Api-Key", "k"), ("Authorization", "k"), *ASKED.headers)}, True),
        ({"headers": (*ASKED.headers, ("x-stainless-retry-count", "1"))}, True),
    ],
)
def test_a_request_is_its_address_body_and_headers_other_than_secrets(change, same):
    assert (key_of(ASKED._replace(**change)) == key_of(ASKED)) is same
