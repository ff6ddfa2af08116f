"""What the worker tells a supervisor about its release."""


class Setup:
    """The fields of the boot message, which `cells/boot.py` fills in."""

    # The filter, in hexadecimal.
    seccomp: str
    gvisor: bool
    skill_dir: str
    packages_dir: str
    # Whether a call runs one of `scripts`. Otherwise it calls the function in run.py.
    runs_command: bool
    # For each script, the command that runs it. Empty for a function.
    scripts: dict[str, list[str]]
    # What the skill imports, each as `module` or `module:name`.
    imports: list[str]
    # The standard modules that have the same name as one of the skill's own.
    shadows: list[str]
    preload: list[str]
    timeout_s: float
    start_s: int
    import_s: float
    cpu_s: float | None
    processes: int
    output_bytes: int
    printed_bytes: int
    # The addresses to listen on. The first is the proxy's.
    listeners: list[tuple[str, int]]
    # Variables that are set only in a call's process.
    environment: dict[str, str]
    certificates: str
    # The text of `skillcell.skill`.
    library: str

    def __init__(self, values: dict[str, object]) -> None:
        vars(self).update(values)
