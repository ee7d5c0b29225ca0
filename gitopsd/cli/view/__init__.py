"""How the commands' results look.

Most modules here turn a result into `Line`s of styled text and do no I/O; output.py writes those to stdout. They read
the JSON shape of the API's replies, so a daemon's answer and a local `sync` look alike. progress.py and narration.py
write while the work goes on.
"""
