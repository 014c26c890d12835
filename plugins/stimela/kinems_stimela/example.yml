# Simulates a VLA observation, images it, and images the model that it predicts.
# Run it with: stimela run example.yml
_include:
  - (kinems_stimela)cabs.yml

opts:
  backend:
    select: native

example:
  info: Simulate, image and predict with kinems
  inputs:
    prefix:
      dtype: str
      default: example
  outputs:
    peak:
      aliases: [image.peak]
  steps:
    simulate:
      cab: kinems-simulate
      params:
        output: "{recipe.prefix}.ms"
        array: vla
        scans: 6
        integrations: 1
        overwrite: true
    image:
      cab: kinems-image
      params:
        vis: ["{steps.simulate.output}"]
        output: "{recipe.prefix}"
        size: 64
        antenna: "!0"
        overwrite: true
    predict:
      cab: kinems-predict
      params:
        model: =steps.image.model
        vis: =steps.image.vis
    check:
      cab: kinems-image
      params:
        vis: =steps.predict.vis
        output: "{recipe.prefix}-predicted"
        data-column: MODEL_DATA
        method: dirty
        size: 64
        antenna: "!0"
        overwrite: true
