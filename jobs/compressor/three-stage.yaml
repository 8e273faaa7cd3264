# The three-stage reference compressor. Each solution holds its planes as surface zones.
axis: x
gas: {cp: 1005.0, gamma: 1.4}
grid: {span: 32, pitch: 16}
inlet: {zone: inlet}
rows:
  - {name: IGV, blades: 35, rotating: false, exit: {zone: IGV_exit}}
  - {name: R1, blades: 36, rotating: true, exit: {zone: R1_exit}}
  - {name: S1, blades: 43, rotating: false, exit: {zone: S1_exit}}
  - {name: R2, blades: 41, rotating: true, exit: {zone: R2_exit}}
  - {name: S2, blades: 49, rotating: false, exit: {zone: S2_exit}}
  - {name: R3, blades: 47, rotating: true, exit: {zone: R3_exit}}
  - {name: S3, blades: 56, rotating: false, exit: {zone: S3_exit}}
