"""The reference compressors, each an inlet guide vane and repeating free-vortex stages, and changes to them.

Angles are in degrees from the axis, positive in the sense of rotation, in the row's own frame.
"""

from dataclasses import dataclass, replace

import numpy as np

CP, GAMMA, VISCOSITY, PRANDTL = 1005.0, 1.4, 1.8e-5, 0.72
EXPONENT = (GAMMA - 1) / GAMMA
GAS_CONSTANT = CP * EXPONENT
INLET_PRESSURE, INLET_TEMPERATURE = 101325.0, 288.15
SECTIONS = np.linspace(0, 1, 5)  # as fractions of span; inputs number them from 1, at the hub
GAP = 0.012  # nominal clearance, as a share of span
SPACING, DUCT = 0.18, 0.8  # chords from a blade to a mixing plane, and to the inlet or the outlet
ASSUMED_EFFICIENCY = 0.89


@dataclass(frozen=True)
class Resolution:
    """A row's mesh and turbulence model. Each direction's cells must total a multiple of eight, for the multigrid."""

    duct_cells: int = 8  # ahead of the blade, and as many behind it
    blade_cells: int = 32
    span_cells: int = 32
    pitch_cells: int = 16
    gap_cells: int = 3
    wall_cell: float = 0.02  # the width of the cells on a blade, as a share of the passage
    mixing_length: float = 0.03  # its upper limit, as a share of the pitch


@dataclass(frozen=True)
class ThrottleLine:
    """The exit's hub pressure rises along a straight line with the mass flow. These hold at throttle 0."""

    slope: float = 72900.0  # Pa for a doubling of the mass flow
    pressure: float | None = None  # a point of the line at the design speed, if not the mean line's
    mass_flow: float | None = None
    guide_vane_effect: float = 0.0  # the share by which that mass flow falls for each degree of stagger.IGV


@dataclass(frozen=True)
class Patience:
    """In steps of the march. An error takes longer to leave a longer machine."""

    check: int = 150  # between checks of the performance
    least: int = 750
    settled: int = 1950  # by when the first guess is forgotten, and a drift that grows will not end
    most: int = 3600


@dataclass(frozen=True)
class Duty:
    """Speeds, angles and ratios are at the mean radius, which is constant."""

    stages: int
    radius: float
    blade_speed: float
    axial_velocity: float
    loading: float
    swirl: float  # ahead of each rotor
    hub_to_tip: float  # at the inlet
    rotor_aspect_ratio: float
    stator_aspect_ratio: float
    solidity: float
    resolution: Resolution = Resolution()
    throttle_line: ThrottleLine = ThrottleLine()
    patience: Patience = Patience()


THREE_STAGE = Duty(3, 0.30, 255.0, 135.0, 0.33, 15.0, 0.65, 1.8, 2.0, 1.3)
# The cells on the walls set the time step, and so how slowly the end-wall flow crosses 21 rows. With the mixing
# length of a front stage, that flow would go on thickening to the exit, which it does not in a real machine.
LONG_MACHINE = Resolution(blade_cells=24, span_cells=24, gap_cells=2, wall_cell=0.03, mixing_length=0.06)
DUTIES = {
    "two-stage": Duty(2, 0.22, 236.0, 142.0, 0.32, 20.0, 0.58, 2.0, 2.3, 1.4),
    "three-stage": THREE_STAGE,
    "example": replace(
        THREE_STAGE, throttle_line=ThrottleLine(pressure=174300.0, mass_flow=37.88, guide_vane_effect=0.007)
    ),
    "ten-stage": replace(
        Duty(10, 0.30, 255.0, 135.0, 0.31, 15.0, 0.58, 1.8, 2.0, 1.3),
        resolution=LONG_MACHINE,
        throttle_line=ThrottleLine(slope=200000.0),
        patience=Patience(check=300, least=2100, settled=4500, most=7200),
    ),
}


@dataclass(frozen=True)
class Row:
    """Arrays hold a value for each section. Rotors have a gap at the tip, and stators at the hub."""

    name: str
    rotating: bool
    blades: int
    centre: float  # axial position
    inlet_angle: np.ndarray
    exit_angle: np.ndarray
    chord: np.ndarray
    thickness: np.ndarray  # over chord
    clearance: float
    viscosity: float = VISCOSITY


@dataclass(frozen=True)
class MeanLine:
    """The design intent on each plane."""

    total_pressure: np.ndarray
    total_temperature: np.ndarray
    swirl_velocity: np.ndarray
    height: np.ndarray
    mass_flow: float
    exit_pressure: float


@dataclass(frozen=True)
class Compressor:
    duty: Duty
    intent: MeanLine
    rows: list[Row]
    planes: np.ndarray  # axial positions of the inlet, the mixing planes and the outlet
    speed: float = 1.0  # as a share of the design's
    throttle: float = 0.0
    guide_vane_stagger: float = 0.0

    @property
    def shaft_speed(self) -> float:
        return self.speed * self.duty.blade_speed / self.duty.radius

    def height(self, x: np.ndarray | float) -> np.ndarray:
        """Linear from plane to plane, with rounded corners. The exit duct is straight."""
        corners = self.planes.copy()
        corners[-1] = corners[-2] + 2 * (self.rows[-1].centre - corners[-2])
        window = np.asarray(x)[..., None] + np.linspace(-0.012, 0.012, 9)
        return np.interp(window, corners, self.intent.height).mean(axis=-1)

    def throttle_point(self) -> tuple[float, float]:
        """Exit hub pressure and mass flow at a point of the throttle line, which `throttle` shifts."""
        line = self.duty.throttle_line
        rise = (((line.pressure or self.intent.exit_pressure) / INLET_PRESSURE) ** EXPONENT - 1) * self.speed**2.25
        pressure = INLET_PRESSURE * (1 + ((1 + rise) ** (1 / EXPONENT) - 1) * (1 + self.throttle))
        mass_flow = (line.mass_flow or self.intent.mass_flow) * self.speed**1.3 * (1 - 0.3 * self.throttle)
        return pressure, mass_flow * (1 - line.guide_vane_effect * self.guide_vane_stagger)

    def with_inputs(self, inputs: dict[str, float]) -> "Compressor":
        """The nominal machine, changed as a case table says. Inputs that are left out stay nominal."""
        left = dict(inputs)

        def by_section(quantity: str, row: Row, nominal: float) -> np.ndarray:
            return np.array([left.pop(f"{quantity}.{row.name}.{j + 1}", nominal) for j in range(len(SECTIONS))])

        rows = []
        for row in self.rows:
            closing = -1 if row.rotating else 1  # the sign of a change that turns the metal away from the axis
            inlet = closing * (left.pop(f"stagger.{row.name}", 0.0) + by_section("inlet_angle", row, 0.0))
            camber = np.sign(row.exit_angle - row.inlet_angle) * by_section("camber", row, 0.0)
            changed = replace(
                row,
                inlet_angle=row.inlet_angle + inlet,
                exit_angle=row.exit_angle + inlet + camber,
                chord=row.chord * by_section("chord", row, 1.0),
                clearance=left.pop(f"clearance.{row.name}", row.clearance),
                viscosity=row.viscosity * left.pop(f"viscosity.{row.name}", 1.0),
            )
            rows.append(changed)
        design_rpm = self.shaft_speed * 30 / np.pi
        speed, throttle = left.pop("rpm", design_rpm) / design_rpm, left.pop("throttle", 0.0)
        if left:
            raise ValueError(f"this compressor has no input {', '.join(left)}")
        return replace(
            self, rows=rows, speed=speed, throttle=throttle, guide_vane_stagger=inputs.get("stagger.IGV", 0.0)
        )


def design(duty: Duty) -> Compressor:
    intent, rows, planes = _mean_line(duty), [], [0.0]
    names = ["IGV", *(f"{kind}{stage + 1}" for stage in range(duty.stages) for kind in "RS")]
    for index, name in enumerate(names):
        row = _row(name, index, duty, intent)
        chord = row.chord[0]
        axial_chord = chord * np.cos(np.radians(row.inlet_angle + row.exit_angle) / 2).max()
        centre = planes[-1] + chord * (SPACING if index else DUCT) + axial_chord / 2
        planes.append(centre + axial_chord / 2 + chord * (DUCT if name == names[-1] else SPACING))
        rows.append(replace(row, centre=centre))
    return Compressor(duty, intent, rows, np.array(planes))


def static_state(total_pressure: np.ndarray, total_temperature: np.ndarray, speed: np.ndarray) -> tuple:
    temperature = total_temperature - speed**2 / (2 * CP)
    return total_pressure * (temperature / total_temperature) ** (1 / EXPONENT), temperature


def _mean_line(duty: Duty) -> MeanLine:
    swirl = duty.axial_velocity * np.tan(np.radians(duty.swirl))
    pt, tt, vt = [INLET_PRESSURE, 0.996 * INLET_PRESSURE], [INLET_TEMPERATURE] * 2, [0.0, swirl]
    for _ in range(duty.stages):
        heated = tt[-1] + duty.loading * duty.blade_speed**2 / CP
        raised = pt[-1] * (heated / tt[-1]) ** (ASSUMED_EFFICIENCY / EXPONENT)
        pt += [1.01 * raised, raised]
        tt += [heated, heated]
        vt += [swirl + duty.loading * duty.blade_speed, swirl]
    pressure, temperature = static_state(np.array(pt), np.array(tt), np.hypot(duty.axial_velocity, vt))
    open_share = (0.99 - 0.006 * np.arange(len(pt))).clip(0.95)  # what the wall boundary layers leave
    flow_per_height = pressure / (GAS_CONSTANT * temperature) * duty.axial_velocity * open_share
    flow_per_height *= 2 * np.pi * duty.radius
    mass_flow = flow_per_height[0] * 2 * duty.radius * (1 - duty.hub_to_tip) / (1 + duty.hub_to_tip)
    height = mass_flow / flow_per_height
    height[0] = height[1]
    return MeanLine(np.array(pt), np.array(tt), np.array(vt), height, mass_flow, pressure[-1])


def _row(name: str, index: int, duty: Duty, intent: MeanLine) -> Row:
    rotating, is_guide_vane = name.startswith("R"), index == 0

    def flow_angle(plane: int) -> np.ndarray:
        radius = 1 + (SECTIONS - 0.5) * intent.height[plane] / duty.radius
        swirl = intent.swirl_velocity[plane] / radius - rotating * duty.blade_speed * radius
        return np.degrees(np.arctan(swirl / duty.axial_velocity))

    before, after, height = flow_angle(index), flow_angle(index + 1), intent.height[index : index + 2].mean()
    aspect_ratio = 2.4 if is_guide_vane else duty.rotor_aspect_ratio if rotating else duty.stator_aspect_ratio
    chord = max(height / aspect_ratio, 0.03)
    blades = round(2 * np.pi * duty.radius * (1.0 if is_guide_vane else duty.solidity) / chord)
    solidity = chord * blades / (2 * np.pi * (duty.radius + (SECTIONS - 0.5) * height))
    # One degree of incidence, and Carter's rule for the deviation as a share of the camber.
    inlet = before if is_guide_vane else before - np.sign(before - after)
    deviation = 0.19 / solidity if is_guide_vane else (0.23 + np.abs(after) / 500) / np.sqrt(solidity)
    exit_angle = inlet + (after - inlet) / (1 - deviation)
    thickness = np.linspace(0.08, 0.035, len(SECTIONS)) if rotating else np.full(len(SECTIONS), 0.06)
    clearance = 0.0 if is_guide_vane else round(GAP * height, 5)
    return Row(name, rotating, blades, 0.0, inlet, exit_angle, np.full(len(SECTIONS), chord), thickness, clearance)
