"""What lets a request through: tokens for TCP, and receipts for requests that are repeated."""

import hashlib
import secrets
import sqlite3
from dataclasses import replace

from evenhand.protocol.cluster import Token, TokenRequest
from evenhand.service.store.database import storable

_PRUNED_AT_ONCE = 1000


class Tokens:
    """Bearer tokens. Only a digest is stored: a secret of 256 random bits needs no salt."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def create(self, request: TokenRequest, account: str, now: float) -> Token:
        secret, expires = (
            f"evh_{secrets.token_urlsafe(32)}",
            request.expires_in and now + request.expires_in,
        )
        names = storable(request.name), storable(account)
        (row,) = self._db.execute(
            "INSERT INTO tokens VALUES (NULL, ?, ?, ?, ?, ?, ?) RETURNING *",
            (_digest(secret), *names, request.read_only, now, expires),
        )
        return replace(_token(row), secret=secret)

    def find(self, secret: str) -> Token | None:
        query = "SELECT * FROM tokens WHERE digest = ?"
        row = self._db.execute(query, (_digest(secret),)).fetchone()
        return _token(row) if row else None

    def all(self, account: str | None) -> list[Token]:
        query = "SELECT * FROM tokens WHERE ?1 IS NULL OR account = ?1 ORDER BY id"
        return list(map(_token, self._db.execute(query, (account,))))

    def revoke(self, token: Token) -> None:
        self._db.execute("DELETE FROM tokens WHERE id = ?", (token.id,))


class Receipts:
    """The replies to requests that had an idempotency key."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add(self, account: str, key: str, request: str, reply: str, now: float) -> None:
        values = account, key, now, _digest(request), reply
        self._db.execute("INSERT INTO receipts VALUES (NULL, ?, ?, ?, ?, ?)", values)

    def find(self, account: str, key: str, request: str) -> tuple[str, bool] | None:
        """The reply, and whether it was to this same request."""
        query = "SELECT reply, digest = ? FROM receipts WHERE account = ? AND key = ?"
        row = self._db.execute(query, (_digest(request), account, key)).fetchone()
        return (row[0], bool(row[1])) if row else None

    def prune(self, before: float) -> bool:
        """Drop some of the old ones. Returns whether more may be left."""
        oldest = f"SELECT id FROM receipts ORDER BY id LIMIT {_PRUNED_AT_ONCE}"
        query = f"DELETE FROM receipts WHERE id IN ({oldest}) AND time < ?"
        return self._db.execute(query, (before,)).rowcount == _PRUNED_AT_ONCE


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


def _token(row: sqlite3.Row) -> Token:
    facts = row["name"], row["account"], bool(row["read_only"]), row["created"]
    return Token(str(row["id"]), *facts, expires=row["expires"])
