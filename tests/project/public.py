"""Where the public names are, for the reference and for the pin of the surface."""

# Each module of the reference, in its order, and the optional package that it needs.
MODULES = {
    "": None,
    ".offline": None,
    ".segments": None,
    ".integrations.gymnasium": None,
    ".integrations.pettingzoo": "pettingzoo",
    ".integrations.torch": "torch",
    ".integrations.sb3": "stable_baselines3",
    ".integrations.ray": "ray",
    ".errors": None,
    ".typing": None,
}
# Users get these from other calls, so their constructors are private.
NEVER_CONSTRUCTED = {"Batches", "Cursor", "Server", "Writer", "TableWriter", "VectorWriter"}
