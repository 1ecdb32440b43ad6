"""Draw programs that hand data from thread to thread, rightly or nearly so.

Statements drawn blindly would almost always race, and so would say little of the orders.
"""

from tests.simulator.checks.programs import DATA, FLAGS, LANES, PER_CTA, Program, Statement

SCOPES = ("gpu", "gpu", "cluster", "cta")


class _Writer:
    def __init__(self, random):
        self.random = random
        self.grid, self.cluster = random.choice([(1, 1), (2, 1), (2, 2), (2, 2), (3, 1), (4, 2)])
        self.everyone = range(self.grid * PER_CTA)
        self.statements = []

    def often(self, chance=0.85):
        return self.random.randrange(100) < 100 * chance

    def pick(self, *choices):
        return self.random.choice(choices)

    def add(self, kind, *threads, **fields):
        self.statements.append(Statement(kind, tuple(sorted(set(threads))), **fields))
        return len(self.statements) - 1

    def near(self, thread, size):
        """Any thread in the same group of `size`."""
        return thread - thread % size + self.random.randrange(size)

    def touch(self, thread, space, word):
        """Read or write a word, now or in the background."""
        kind = self.pick("load", "store", "load", "store", "strong", "copy", "copy")
        if kind == "copy" and space != "peer":
            return self.copy(thread, space, word)
        if kind in ("strong", "copy"):
            fields = {"order": "relaxed", "scope": self.pick(*SCOPES)}
            return self.add(self.pick("store", "red"), thread, space=space, word=word, **fields)
        others = [self.near(thread, self.pick(LANES, PER_CTA))] * self.often(0.2)
        order = "volatile" if self.often(0.15) and (kind == "load" or not others) else "weak"
        return self.add(kind, thread, *others, space=space, word=word, order=order)

    def copy(self, thread, space, word):
        words = (word, self.pick(*DATA))[:: 1 if space == "shared" else -1]
        fields = {"space": "shared", "word": words[0], "other": words[1]}
        kind = self.pick("cp.async", "bulk load", "bulk store")
        if kind != "cp.async" and self.often(0.7):
            self.add("proxy fence", thread, space=space)
        number = self.add(kind, thread, **fields)
        if not self.often():
            return
        if kind == "bulk load":
            self.add("wait", thread, self.near(thread, PER_CTA), other=number, scope="cta")
        elif kind == "cp.async":
            self.add("cp.async wait", thread, self.near(thread, LANES))
        else:
            self.add("bulk wait", thread, order=self.pick("read", "all", "all"))

    def fence(self, thread, half):
        order = self.pick(half, "acq_rel", "sc")
        self.add("fence", thread, self.near(thread, LANES), order=order, scope=self.pick(*SCOPES))

    def barrier(self, giver):
        """Any barrier. Return a thread on its far side."""
        kind = self.pick("syncwarp", "syncthreads", "cluster barrier", "arrive")
        if kind == "syncwarp":
            self.add(kind, *range(giver - giver % LANES, giver - giver % LANES + LANES))
            return self.near(giver, LANES)
        if kind == "syncthreads":
            self.add(kind)
            return self.near(giver, PER_CTA)
        taker = self.near(giver, PER_CTA * self.cluster)
        order = self.pick("release", "release", "relaxed")
        if kind == "cluster barrier":
            self.add(kind, order=order)
        else:
            scope, others = self.pick("cta", "cluster", "cluster"), [self.near(giver, PER_CTA)]
            fields = {"order": order, "scope": scope, "other": taker // PER_CTA}
            number = self.add(kind, giver, *others * self.often(0.3), **fields)
            self.add("wait", taker, other=number, scope=self.pick("cta", "cluster", "cluster"))
        return taker

    def flag(self, giver):
        """A release pattern and an acquire pattern, each of which may be lacking."""
        space = self.pick("global", "global", "global", "shared")
        taker = self.near(giver, PER_CTA if space == "shared" else len(self.everyone))
        place = {"space": space, "word": self.pick(*FLAGS)}
        order = self.pick("release", "relaxed", "volatile")
        if order != "release" and self.often():
            self.fence(giver, "release")
            if space == "global" and self.often(0.3):
                giver = self.barrier(giver)
        kind = "store" if order == "volatile" else self.pick("store", "atom", "red")
        self.add(kind, giver, order=order, scope=self.pick(*SCOPES), **place)
        if self.often(0.3):  # another write may continue the release, or end it
            kind, order = self.pick(("red", "relaxed"), ("store", "relaxed"), ("atom", "acq_rel"))
            self.add(kind, self.pick(giver, taker), order=order, scope=self.pick(*SCOPES), **place)
        order = self.pick("acquire", "relaxed", "volatile")
        self.add("spin", taker, order=order, scope=self.pick(*SCOPES), **place)
        if order != "acquire" and self.often():
            taker = self.barrier(taker) if self.often(0.3) else taker
            self.fence(taker, "acquire")
        if self.often(0.15):
            self.add(self.pick("store", "load"), taker, **place)
        return taker

    def program(self):
        for word in DATA[: self.pick(1, 1, 2)]:
            space = self.pick(
                "global", "global", "shared", "peer" if self.cluster > 1 else "shared"
            )
            thread = self.random.choice(self.everyone)
            for _ in range(self.pick(1, 1, 2, 3)):
                self.touch(thread, space, word)
                if self.often(0.2):
                    self.add("proxy fence", thread, space=space)
                for _ in range(self.pick(1, 1, 1, 2, 0)):
                    thread = self.barrier(thread) if self.often(0.5) else self.flag(thread)
            self.touch(thread, space, word)
        return Program(tuple(self.statements), self.grid, self.cluster, self.random.randrange(100))


def draw_program(random):
    return _Writer(random).program()
