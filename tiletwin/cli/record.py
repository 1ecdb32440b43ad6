"""`tiletwin record`: the digests of this GPU's results for the seeded problems."""

import typer


def record() -> None:
    """Print, as JSON, the digests of this GPU's results for the seeded problems.

    The tests hold the reference and the simulator to those in tiletwin/recorded/h100.json.
    """
    from tiletwin import hw
    from tiletwin.hw.compiler import find_compiler
    from tiletwin.hw.runtime.driver import current_device
    from tiletwin.recorded import Recording, digest
    from tiletwin.recorded.problems import PROBLEMS

    device = current_device()
    if device.gpu.capability != 90:
        raise hw.UnavailableError(
            f"the seeded problems use wgmma, and the {device.product} is {device.gpu.arch}. "
            "Record on a Hopper GPU."
        )
    digests = {name: digest(run(hw)) for name, run in PROBLEMS.items()}
    version = find_compiler().name.removeprefix("NVRTC ")
    typer.echo(Recording(device.product, version, digests).to_json())
