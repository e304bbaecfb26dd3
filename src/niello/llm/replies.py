"""Runs the decoder for replies: one as a stream, or many together."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

from niello.ir.dtypes import Array
from niello.llm.decoder import Decoder
from niello.llm.draft import Draft, Ending
from niello.llm.session import Batch, Session

_MOST_ROWS = 16
_FREE_PADDING = 2048


class Reply(Iterator[str]):
    """The pieces of a text, as they are made. Nothing is computed ahead of the one that is asked for."""

    def __init__(self, draft: Draft, pieces: Generator[str]) -> None:
        self._draft, self._pieces = draft, pieces

    def __next__(self) -> str:
        return next(self._pieces)

    def close(self) -> None:
        """Give up the rest."""
        self._pieces.close()

    @property
    def prompt(self) -> list[int]:
        """The tokens that it answers."""
        return list(self._draft.prompt)

    @property
    def tokens(self) -> list[int]:
        """Those that have been made so far, with the one that ended it."""
        return list(self._draft.tokens)

    @property
    def ending(self) -> Ending | None:
        """Why it has ended: at an "end" token, a "stop" string, "max_tokens" or the "context". None until then."""
        return self._draft.ending


class Turn(NamedTuple):
    """A session that has read `prompt`, which gave `logits`, and perhaps a reply after that."""

    session: Session
    prompt: list[int]
    logits: Array


def stream(decoder: Decoder, draft: Draft, kept: deque[Turn]) -> Generator[str]:
    """It takes the turn out of `kept` and leaves its own there at the end, so no two replies ever share a session."""
    if draft.ending:
        return
    turn = _read(decoder, draft.prompt, kept)
    try:
        logits = turn.logits
        while True:
            if piece := draft.advance(logits):
                yield piece
            if draft.ending:
                return
            logits = turn.session.feed(draft.tokens[-1:])
    finally:
        kept.append(turn)


def _read(decoder: Decoder, prompt: list[int], kept: deque[Turn]) -> Turn:
    try:
        turn = kept.pop()
    except IndexError:
        session = Session(decoder)
    else:
        session = turn.session
        if turn.prompt == prompt:  # The very same logits, so that a seed repeats its reply.
            session.truncate(len(prompt))
            return turn
        # The last token is read in any case, for its logits.
        session.truncate(sum(itertools.takewhile(bool, map(int.__eq__, session.tokens, prompt[:-1]))))
    return Turn(session, prompt, session.feed(prompt[len(session) :]))


def together(decoder: Decoder, drafts: Sequence[Draft]) -> list[str]:
    pieces: dict[Draft, list[str]] = {draft: [] for draft in drafts}
    # Attending to about so many positions takes as many products as the weights do.
    most_padding = max(2 * decoder.architecture.hidden, _FREE_PADDING)
    for batch in _batches([draft for draft in drafts if not draft.ending], most_padding):
        for draft, piece in _run_batch(decoder, batch):
            pieces[draft].append(piece)
    return ["".join(pieces[draft]) for draft in drafts]


def _batches(drafts: Sequence[Draft], most_padding: int) -> list[list[Draft]]:
    """Prompts of like lengths share one, since every row attends to as many positions as the longest has."""
    batches: list[list[Draft]] = []
    for draft in sorted(drafts, key=lambda draft: len(draft.prompt)):
        last = batches[-1] if batches else []
        if 0 < len(last) < _MOST_ROWS and len(last) * (len(draft.prompt) - len(last[-1].prompt)) <= most_padding:
            last.append(draft)
        else:
            batches.append([draft])
    return batches


def _run_batch(decoder: Decoder, drafts: list[Draft]) -> Iterator[tuple[Draft, str]]:
    sessions = [Session(decoder) for _ in drafts]
    for draft, session in zip(drafts, sessions):
        yield draft, draft.advance(session.feed(draft.prompt))
    batch = Batch(sessions)
    while rows := [row for row, draft in enumerate(drafts) if not draft.ending]:
        if len(rows) < len(drafts):
            batch.keep(rows)
            drafts = [drafts[row] for row in rows]
        for draft, logits in zip(drafts, batch.feed([draft.tokens[-1] for draft in drafts])):
            yield draft, draft.advance(logits)
