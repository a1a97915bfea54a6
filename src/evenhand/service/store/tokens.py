"""Tokens for TCP. Only a digest is stored; a secret of 256 random bits needs no salt."""

import hashlib
import secrets
import sqlite3
from dataclasses import replace

from evenhand.protocol.messages import Token
from evenhand.service.store.database import storable


class Tokens:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def create(self, name: str, account: str, read_only: bool, now: float) -> Token:
        secret = f"evh_{secrets.token_urlsafe(32)}"
        (row,) = self._db.execute(
            "INSERT INTO tokens VALUES (NULL, ?, ?, ?, ?, ?) RETURNING *",
            (_digest(secret), storable(name), storable(account), read_only, now),
        )
        return replace(_token(row), secret=secret)

    def find(self, secret: str) -> Token | None:
        row = self._db.execute(
            "SELECT * FROM tokens WHERE digest = ?", (_digest(secret),)
        ).fetchone()
        return _token(row) if row else None

    def all(self) -> list[Token]:
        return list(map(_token, self._db.execute("SELECT * FROM tokens ORDER BY id")))

    def revoke(self, token: Token) -> None:
        self._db.execute("DELETE FROM tokens WHERE id = ?", (token.id,))


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()


def _token(row: sqlite3.Row) -> Token:
    return Token(
        str(row["id"]), row["name"], row["account"], bool(row["read_only"]), row["created"]
    )
