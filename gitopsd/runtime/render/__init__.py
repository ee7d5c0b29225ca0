"""Turns an App and an artifact into desired objects, and builds as seldom as possible.

The reconcile asks the `RenderCache`. It runs the builders with an `InputRecorder`, which notes what each build reads
outside its artifact, and the `InputResolver` later tells whether any of that has changed. The `KeyIndex` tells which
Apps a commit touches.
"""
