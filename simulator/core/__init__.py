"""The words that the checks and the machine share. Read `clocks` first: it defines order."""
