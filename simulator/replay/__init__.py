"""Run many clusters for the price of one: a leader makes every check, and the others follow it.

Read `machine.batch` first, for how they follow. `rounds` decides who does, and `ledger` makes sure
that no cluster has met another in global memory.
"""
