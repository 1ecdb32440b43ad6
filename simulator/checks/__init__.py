"""What can go wrong, and how to say it. Read `core.events` first, and then `core.clocks`."""

from tiletwin.simulator.checks.banks import BankTallies
from tiletwin.simulator.checks.dependent_launch import DependentLaunch
from tiletwin.simulator.checks.flags import Flags
from tiletwin.simulator.checks.layouts import Layouts
from tiletwin.simulator.checks.lifetime import Lifetime
from tiletwin.simulator.checks.overruns import Overruns
from tiletwin.simulator.checks.phases import Phases
from tiletwin.simulator.checks.races import Races
from tiletwin.simulator.checks.registers import Registers
from tiletwin.simulator.checks.repeats import RepeatedStores
from tiletwin.simulator.checks.tensor_maps import TensorMaps
from tiletwin.simulator.checks.tensor_races import TensorRaces
from tiletwin.simulator.checks.undefined import Undefined
from tiletwin.simulator.core.events import Check

# They hear each event in this order.
CHECKS: tuple[type[Check], ...] = (
    DependentLaunch,
    Flags,
    Phases,
    Lifetime,
    Overruns,
    Layouts,
    Races,
    TensorRaces,
    TensorMaps,
    Registers,
    Undefined,
    BankTallies,
    RepeatedStores,
)
