"""The operators. A module has an operator's public function, its float64 reference and its declaration.

A large one moves parts out: `_problem` checks the arguments, `_reference` computes in float64, `_tilings` chooses
a tile, and `_tuned` launches the fastest kernel.
"""
