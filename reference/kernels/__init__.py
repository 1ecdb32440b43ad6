"""Each kernel family's rules, plan and choice of config. A plan works every number out once."""
