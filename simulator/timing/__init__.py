"""How long will a kernel take? Trace a few of its CTAs, and play them on a model of one SM.

Read the modules in this order:

    hardware     a GPU's rates and latencies, as data
    costs        the unit that each instruction uses, and for how long
    assembler    what the assembler folds away and reorders
    tracing      the path that each warp takes, and its addresses
    effects      who waits for whom, and what TMA moves
    control      what decides the branches, and stand-ins for the rest of the grid
    sampling     which clusters to trace
    traffic      addresses become wavefronts, sectors and DRAM bytes
    workload     all of that as the arrays that `sm` plays
    sm           warp schedulers, a scoreboard and a queue for each unit
    prediction   from one SM to the whole launch
    diagnosis    the unit that limits it, and the lines that cost most
    doubts       what the sample may miss, and what the model leaves out
    report       the result, and its text
"""
