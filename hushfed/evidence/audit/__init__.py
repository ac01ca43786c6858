"""`hushfed audit`: experiments on the installed code, with made-up data, in one process.

`training` and `stages` look for canaries in an honest coordinator's runs. `refusals`, `rounding`
and `faulty_model` play a dishonest coordinator against guarded sites. `whole` runs them all.
"""
