"""The table of vendors.

Both the caller and the worker read it, and the worker does so before it imports numpy. So it names
each vendor's code as `module:name`, and imports none of it.
"""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Vendor:
    #: The class that implements `Device`. It is made from a `Start`.
    device: str
    #: A function that a worker runs on a thread while it imports the rest, if there is one.
    early_start: str | None = None
    #: Whether `--l2` applies.
    has_l2: bool
    #: Whether compute-sanitizer can watch its kernels.
    has_sanitizer: bool
    #: Matches the names of the faults that a kernel causes itself, and would cause on any machine.
    own_faults: str
    #: A kernel's time in the program is from one cold launch, and may be longer than a replay's
    #: by this many nanoseconds for that reason alone.
    cold_start: int
    #: Whether workers on different devices leave each other's times undisturbed. If so, there is
    #: one worker for each device by default, and else one in all.
    has_independent_devices: bool
    #: Whether the program must make a call to see a launch's result, so that `mneme run` can
    #: replace a chain.
    can_hold_launches: bool

    #: In an exported folder: the file of cpp/export that launches the kernel; the name of the
    #: kernel's code; Mneme's libraries that this code links; and what building the folder needs.
    export_target: str
    export_code: str
    export_libraries: tuple[str, ...] = ()
    export_needs: str

    def workers(self, wanted: int | None, devices: int) -> int:
        """How many workers to use, if the user asks for `wanted`."""
        return min(wanted or (devices if self.has_independent_devices else 1), devices)


#: By the name that records give. records/details.py has each vendor's part of a record.
VENDORS = {
    "cuda": Vendor(
        device="mneme.devices.cuda.device:CudaDevice",
        early_start="mneme.devices.cuda.driver:start_early",
        has_l2=True,
        has_sanitizer=True,
        own_faults=r"CUDA_ERROR_(ILLEGAL_\w+|MISALIGNED_ADDRESS|ASSERT|LAUNCH_FAILED|INVALID_PC"
        "|INVALID_ADDRESS_SPACE|HARDWARE_STACK_ERROR)",
        cold_start=25_000,
        has_independent_devices=True,
        can_hold_launches=True,
        export_target="CudaTarget.cpp",
        export_code="kernel.cubin",
        export_needs="nvcc",
    ),
    "host": Vendor(
        device="mneme.devices.host:HostDevice",
        has_l2=False,
        has_sanitizer=False,
        own_faults="SIG(SEGV|BUS|FPE|ILL|ABRT|TRAP)",
        cold_start=50_000_000,
        has_independent_devices=False,
        can_hold_launches=False,
        export_target="HostTarget.cpp",
        export_code="kernel.so",
        export_libraries=("libmnemert.so",),
        export_needs="a C++20 compiler",
    ),
}
