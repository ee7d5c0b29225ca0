"""The policy for fields that other writers touch: which stay, which go, and how Git shares an object with them.

`managers` says how each field manager is treated, and `undeclared.FieldClassifier` applies that to the fields that Git
lacks. `path_rules` resolves an App's `ignore` and `sharedLists` rules, which `ignoring` and `sharing` carry out.
`legacy` covers what an earlier deployer left behind, and `map_removals` the removals that an apply gets wrong. `ssa`
calls these rules, and makes the dry-runs that they need. docs/ownership.md describes the result for users.
"""
