"""What the worker tells a supervisor about its release."""


class Setup:
    seccomp: str
    gvisor: bool
    skill_dir: str
    packages_dir: str
    # Empty for a function.
    scripts: dict[str, list[str]]
    imports: list[str]
    shadows: list[str]
    preload: list[str]
    timeout_s: float
    start_s: int
    import_s: float
    cpu_s: float | None
    processes: int
    output_bytes: int
    printed_bytes: int
    # Where it listens. The first is the proxy.
    doors: list[tuple[str, int]]
    # For the skill's processes only.
    environment: dict[str, str]
    certificates: str
    # The text of `skillcell.skill`.
    library: str

    def __init__(self, values: dict[str, object]) -> None:
        vars(self).update(values)
