# The ten-stage reference compressor. Each solution holds its planes as surface zones.
axis: x
gas: {cp: 1005.0, gamma: 1.4}
grid: {span: 24, pitch: 16}
inlet: {zone: inlet}
rows:
  - {name: IGV, blades: 28, rotating: false, exit: {zone: IGV_exit}}
  - {name: R1, blades: 29, rotating: true, exit: {zone: R1_exit}}
  - {name: S1, blades: 34, rotating: false, exit: {zone: S1_exit}}
  - {name: R2, blades: 33, rotating: true, exit: {zone: R2_exit}}
  - {name: S2, blades: 39, rotating: false, exit: {zone: S2_exit}}
  - {name: R3, blades: 37, rotating: true, exit: {zone: R3_exit}}
  - {name: S3, blades: 44, rotating: false, exit: {zone: S3_exit}}
  - {name: R4, blades: 42, rotating: true, exit: {zone: R4_exit}}
  - {name: S4, blades: 49, rotating: false, exit: {zone: S4_exit}}
  - {name: R5, blades: 47, rotating: true, exit: {zone: R5_exit}}
  - {name: S5, blades: 55, rotating: false, exit: {zone: S5_exit}}
  - {name: R6, blades: 53, rotating: true, exit: {zone: R6_exit}}
  - {name: S6, blades: 62, rotating: false, exit: {zone: S6_exit}}
  - {name: R7, blades: 59, rotating: true, exit: {zone: R7_exit}}
  - {name: S7, blades: 69, rotating: false, exit: {zone: S7_exit}}
  - {name: R8, blades: 65, rotating: true, exit: {zone: R8_exit}}
  - {name: S8, blades: 76, rotating: false, exit: {zone: S8_exit}}
  - {name: R9, blades: 72, rotating: true, exit: {zone: R9_exit}}
  - {name: S9, blades: 82, rotating: false, exit: {zone: S9_exit}}
  - {name: R10, blades: 79, rotating: true, exit: {zone: R10_exit}}
  - {name: S10, blades: 82, rotating: false, exit: {zone: S10_exit}}
