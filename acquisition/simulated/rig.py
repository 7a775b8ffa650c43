"""The simulated back ends of a rig file, wired to one scene."""

from phytoscan.acquisition.drivers.controller import Controller
from phytoscan.acquisition.rig_file import RigFile, SimulatedCameraSettings
from phytoscan.acquisition.simulated.controller import SimulatedBoard
from phytoscan.acquisition.simulated.devices import SimulatedCameras, SimulatedProjector
from phytoscan.acquisition.simulated.scene import SCENES, Scene


def simulated_devices(file: RigFile) -> tuple[Scene, SimulatedCameras, Controller | None, SimulatedProjector | None]:
    assert isinstance(file.cameras, SimulatedCameraSettings)
    scene = SCENES[file.kind](file.simulation)
    cameras = SimulatedCameras(scene, file.cameras.bayer)
    controller = projector = None
    if file.controller:
        # Heartbeats come at times of their own, and would make the same seed give different faults.
        settings = file.controller.model_copy(update={"silence_s": 1e6})
        controller = Controller(settings, lambda: SimulatedBoard(scene, file.turntable, cameras.edge))
    if file.projector:
        projector = SimulatedProjector(scene, cameras.expose if file.projector.source == "flash" else None)
    elif controller:
        cameras.pulse = controller.trigger
    return scene, cameras, controller, projector
