"""Plans the write for one object, with reads and dry-runs alone.

The server judges sameness: the live object is compared with the result of a dry-run apply, and not with the manifest,
because the server adds defaults and rewrites values. `object.diff_object` is the entry point. It hands over to `create`
if the object is absent, and to `update` if it exists. `update` in turn uses `shared_lists` for lists that others write
too, `foreign` for fields that Git does not declare, and `takeover` for objects that another deployer made. `context`
holds the inputs of them all.
"""
