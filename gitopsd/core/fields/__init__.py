"""The fields of an object: how to name them, compare them, and tell who owns them.

Server-side apply records in `metadata.managedFields` which field manager owns which field. `fieldset` turns those
records into sets of `Path`s, and `managed_fields` reads and edits the entries. `diff` compares two versions of an
object, and `equivalence` compares a manifest with a live object where no dry-run is allowed. `markers` reads the
annotations with which users exempt single objects. `ownership` holds the policy. `ssa` is the main caller.

These words have one meaning throughout:
- A field is *declared* if the manifest has it.
- A field is *ours* if the Apply entry of the manager `gitopsd` has it.
- To *take* a field is to make it ours alone, so that the next apply drops it unless it is declared.
- To *release* a field is to remove it from our entry, so that it stays although we stop applying it.
- To *strip* a field is to remove an undeclared one that someone else wrote.
- A list or map is *atomic* if it is owned as one piece, and so belongs wholly to its last writer.
"""
