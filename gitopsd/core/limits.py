"""How much input is accepted. Input at any one limit fits in 1 GiB of memory, which tests/limits checks."""

MIB = 1024 * 1024

MAX_FILE_BYTES = 32 * MIB
MAX_VALUES = 3_000_000
"""The most keys and values in one file or one build."""
MAX_NESTING = 100
MAX_ALIAS_BYTES = 16 * MIB
"""The most that the YAML aliases of one file may expand to, measured as JSON."""

MAX_BUILD_BYTES = 64 * MIB
"""The most that one build may read, and that its programs may print."""
MAX_OBJECT_BYTES = 3 * MIB
"""An API server takes no larger request. Encoding an object sets aside 16 times the size of its longest text."""
MAX_OBJECT_VALUES = 500_000
"""The most keys and values in one object."""
MAX_BUILD_FILES = 200_000
MAX_BUILD_OBJECTS = 50_000
MAX_DIRECTORY_DEPTH = 100
MAX_LINK_HOPS = 40
"""The most symbolic links that are followed to resolve one path."""

MAX_ARCHIVE_BYTES = 64 * MIB
"""The largest layer of an OCI artifact, as it is downloaded."""
MAX_UNPACKED_BYTES = 256 * MIB
MAX_UNPACKED_FILES = 50_000
"""These two limit one revision of a Source that is not Git. Directories count as files."""

MAX_CONFIG_BYTES = 32 * MIB
MAX_CONFIG_VALUES = 2_000_000
"""These two limit all configuration files together, and again each AppSet's parameters and its Apps."""
MAX_DOCUMENT_VALUES = 250_000
"""The most keys and values in one Source, App, AppSet or Notifier. Each could be a mistake that needs a message."""


def format_size(size: int) -> str:
    return f"{size // MIB} MiB"
