import itertools
import marshal

from functions.store.documents import BLIND, Conflict, Document


def copied(value):
    """As if it had crossed a wire, and several times quicker than through JSON."""
    return marshal.loads(marshal.dumps(value, 2))  # later versions keep shared parts shared


class MemoryDocuments:
    """For the simulation. It passes the same tests as the Firestore adapter."""

    def __init__(self):
        self.stored = {}
        self._revisions = itertools.count(1)

    def read(self, paths):
        return {path: self.stored[path] for path in paths if path in self.stored}

    def read_all(self, collection):
        return {path: each for path, each in self.stored.items() if path.startswith(f"{collection}/")}

    def commit(self, writes):
        for path, _, revision in writes:
            current = self.stored[path].revision if path in self.stored else None
            if revision is not BLIND and revision != current:
                raise Conflict
        for path, fields, _ in writes:
            self.stored[path] = Document(fields, next(self._revisions))
