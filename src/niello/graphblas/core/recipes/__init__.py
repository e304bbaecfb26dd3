"""What each method computes, in terms of `ir.sparse`.

A function here makes the Recipe for one method, operator and set of types, and remembers it. So the checks that depend
only on those run once, and a statement in a loop finds its Operation by two look-ups.
"""
