"""From files and frames to compiled rows, in four steps.

`table` reads columns, `evaluation` interprets them, `checking` and `validation` test them against the `rules`, and
`compile` makes arrays.
"""
