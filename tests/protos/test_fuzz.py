"""Every parser gives a result or a clear refusal, within a cap on time and memory."""

import base64
import json
import os
import random
import shutil
import time
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from flwr.app import Context, RecordDict
from google.protobuf.message import DecodeError
from support import people, site, study

import hushfed
from hushfed.client import client_app
from hushfed.evidence.verify import verify
from hushfed.protos.flower import received
from hushfed.protos.frames import FrameError, chunks, to_frames, to_message
from hushfed.protos.keys import new_key
from hushfed.protos.messages import Failure, Request
from hushfed.protos.site_pb2 import Frame
from hushfed.protos.token import Token
from hushfed.server.service.authority import Authority
from hushfed.task.jobs.train.gradients import TrainingQuery
from hushfed.task.protocol.plan import make_plan
from hushfed.task.study.file import read_study, study_toml

CASES = int(os.environ.get("HUSHFED_FUZZ", "150"))
ODD = [None, True, -1, 0, 2**70, 1e308, 1e-320, "", "é\0", "x" * 5000, [], [[]], {}, {"": None}]


def mutated_bytes(content, generator):
    data = bytearray(content)
    for _ in range(generator.choice([1, 1, 2, 8])):
        start = generator.randrange(len(data) + 1)
        span = slice(start, start + generator.choice([0, 1, 1, 4, 64]))
        pieces = [generator.randbytes(1), b"", b"9" * 25, b"[" * 2000, b"-", data[span] * 2]
        data[span] = generator.choice(pieces)
    return bytes(data)


def mutated_value(value, generator):
    """One part, at any depth, replaced by an odd value."""
    if not (value and isinstance(value, dict | list)) or generator.random() < 0.05:
        return generator.choice(ODD)
    copy = value.copy()
    key = generator.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    copy[key] = mutated_value(copy[key], generator)
    return copy


def mutated_json(text, generator):
    return json.dumps(mutated_value(json.loads(text), generator))


def fuzz(attempt, refusals):
    """Any other exception fails the test, and says which seed raised it."""
    tracemalloc.start()
    try:
        for seed in range(CASES):
            began = time.process_time()
            try:
                with suppress(*refusals):
                    attempt(random.Random(seed))
            except Exception as error:
                error.add_note(f"seed {seed}")
                raise
            assert time.process_time() - began < 10, seed
            assert tracemalloc.get_traced_memory()[1] < 500 << 20, seed
    finally:
        tracemalloc.stop()


def test_tokens(tmp_path):
    authority, key = Authority(tmp_path / "ca"), new_key()
    text = Token("hub:1", authority.certificate, authority.for_site(key.public_key()), key).text()
    prefix, body = text[:9], base64.urlsafe_b64decode(text[9:] + "==")

    def attempt(generator):
        try:
            Token.parse(prefix + base64.urlsafe_b64encode(mutated_bytes(body, generator)).decode())
        except ValueError as error:
            assert "token" in str(error)  # noqa: PT017

    fuzz(attempt, [])


def test_frames():
    content = Request("plan", "stage", "query", 1, np.ones(3)).content()
    (frame,) = to_frames(received(content, "train", "1", 1, 2))

    def attempt(generator):
        damaged = Frame.FromString(mutated_bytes(frame.SerializeToString(), generator))
        message = to_message(damaged.header, chunks(damaged, iter([])), 1, 2)
        with suppress(ValueError):
            Request.of(message)

    fuzz(attempt, [DecodeError, FrameError])


def test_studies(tmp_path):
    declared = study(class_weights={"no": 2}, unit="id")

    def attempt(generator):
        if generator.random() < 0.5:
            (tmp_path / "s").write_bytes(mutated_bytes(study_toml(declared).encode(), generator))
            make_plan(read_study(tmp_path / "s"))
        else:
            settings = mutated_value(declared.model_dump(mode="json"), generator)
            make_plan(hushfed.Study().replace(**settings if isinstance(settings, dict) else {}))

    fuzz(attempt, [hushfed.InputError])


@pytest.fixture(scope="module")
def run():
    return hushfed.simulate(people(3000), label="y", rounds=2, seed=0)


def test_plans_and_queries_at_a_site(run):
    plan, member = make_plan(run.study), site(people(30))
    query = TrainingQuery(encoding=run.result.facts.encoding, clip=1, count_share=0.1)
    app = client_app(lambda _: member)

    def attempt(generator):
        texts = [plan.text, query.model_dump_json()]
        which = generator.randrange(2)
        texts[which] = mutated_json(texts[which], generator)
        message = received(
            Request(texts[0], "training", texts[1], 1, run.parameters).content(), "train", "1", 1, 2
        )
        reply = app(message, Context(0, 2, {}, RecordDict(), {}))
        assert not reply.has_error() or Failure.of(reply) is not Failure.SITE_ERROR

    fuzz(attempt, [])


def test_run_folders(run, tmp_path):
    run.save(tmp_path / "whole")
    folder = shutil.copytree(tmp_path / "whole", tmp_path / "run")

    def attempt(generator):
        name = generator.choice(
            ["run.json"] * 4 + ["seal.json", "ledger.jsonl", "model.safetensors"]
        )
        whole = (tmp_path / "whole" / name).read_bytes()
        as_json = name.endswith(".json") and generator.random() < 0.8
        damaged = (
            mutated_json(whole, generator).encode() if as_json else mutated_bytes(whole, generator)
        )
        (folder / name).write_bytes(damaged)
        try:
            assert verify(folder, report=False).problems or damaged == whole or name == "seal.json"
            hushfed.load(folder).predict(people(3))
        finally:
            (folder / name).write_bytes(whole)

    fuzz(attempt, [hushfed.InputError])
