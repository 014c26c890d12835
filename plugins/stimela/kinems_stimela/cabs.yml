# Written by `python -m kinems_stimela.generate`.
cabs:
  kinems-image:
    info: "Image one or more Measurement Sets or UVFITS files."
    command: "kinems image"
    policies:
      prefix: "--"
    management:
      wranglers:
        "^Flux (\\S+) Jy": ["PARSE_OUTPUT:model-flux:1:float"]
        "[Pp]eak (\\S+) Jy/beam": ["PARSE_OUTPUT:peak:1:float"]
        "rms (\\S+) Jy/beam": ["PARSE_OUTPUT:rms:1:float"]
    inputs:
      vis:
        info: "Measurement Sets or UVFITS files."
        dtype: "List[Union[MS, File]]"
        required: true
        policies:
          positional: true
          repeat: "list"
        writable: true
      field:
        info: "Field numbers, names or patterns; several make a mosaic. Default: the target fields."
        dtype: "str"
      spw:
        info: "Spectral windows and their channels, as in 0:0;2~3 or *:0~63^2."
        dtype: "str"
      scan:
        info: "Scan numbers, as in 3,7~8."
        dtype: "str"
      intent:
        info: "Scan intents, as in *TARGET* or CALIBRATE_PHASE#ON_SOURCE. Default: the target's scans, where they are marked."
        dtype: "str"
      timerange:
        info: "Times, as in 07:55:00~07:58:00."
        dtype: "str"
      uvrange:
        info: "Projected baseline lengths, as in 2~8klambda or >1km."
        dtype: "str"
      antenna:
        info: "Antennas or baselines, as in ea01&ea02 or !ea05."
        dtype: "str"
      threads:
        info: "Cores to use. Default: all, or on a cluster one for each task."
        dtype: "int"
      memory:
        info: "Most memory to use; on a cluster, for each task. Default: the machine's."
        dtype: "str"
      overwrite:
        info: "Replace existing products."
        dtype: "bool"
      scheduler:
        info: "Address of a dask.distributed cluster to run on."
        dtype: "str"
      output:
        info: "Prefix of the products."
        dtype: "str"
        required: true
      method:
        info: "How to image. auto: kine for VLBI, few stations, videos, or if a kine option is given; else gunet. Default: auto."
        dtype: "str"
        choices: ["auto", "kine", "gunet", "gunet-paper", "unet", "dirty"]
      seed:
        info: "Seed of every random choice. Default: 0."
        dtype: "int"
      draws:
        info: "Plausible skies to draw, whose spread gives error bars; 16 is usual. Default: 0."
        dtype: "int"
      save-model:
        info: "Also fill MODEL_DATA of the selected rows and channels."
        dtype: "bool"
      no-report:
        info: "Do not write the HTML report."
        dtype: "bool"
      data-column:
        info: "The column to read. Default: CORRECTED_DATA if filled, else DATA."
        dtype: "str"
      stokes:
        info: "What to image. Default: I, or the only hand present. pseudoI is I, but keeps samples that have one hand flagged, as kinems always does for VLBI."
        dtype: "str"
        choices: ["I", "IQU", "IV", "IQUV", "pseudoI", "RR", "LL", "XX", "YY"]
      hand-weights:
        info: "How two hands' weights combine: the inverse variance of their mean, or the smaller, as in WSClean. Default: variance."
        dtype: "str"
        choices: ["variance", "smaller"]
      frames:
        info: "One image of all the data, or a video with a frame for each epoch, scan or duration. auto: epoch for VLBI, else all. Default: auto."
        dtype: "str"
      nterms:
        info: "Terms in each pixel's spectrum: 1 is flat, and 2 adds a slope. auto: as many as the data need. Default: auto."
        dtype: "str"
        choices: ["auto", "1", "2", "3", "4", "5", "6"]
      reffreq:
        info: "The frequency at which a wide-band image shows the sky. Default: the band's weighted middle."
        dtype: "str"
      channels:
        info: "Number of planes in a cube. 0 covers the band, with a plane for each channel or --width. Default: 1, or 0 with --width, --first-channel or --continuum."
        dtype: "int"
      first-channel:
        info: "The first plane: a channel number, a frequency or a radio velocity. Default: the band's edge."
        dtype: "str"
      width:
        info: "The step between planes, in channels, frequency or velocity; it may be negative."
        dtype: "str"
      continuum:
        info: "Subtract the continuum: give the line-free ranges, as in -20~-8km/s,8~20km/s, or auto to find them. Default: none."
        dtype: "str"
      separate-planes:
        info: "Deconvolve each plane alone, without line profiles from its neighbours."
        dtype: "bool"
      restfreq:
        info: "The line's rest frequency. Default: the one that the data record."
        dtype: "str"
      outframe:
        info: "A cube's velocity frame. auto: lsrk, if the data name their frame. data: keep the data's frame. Default: auto."
        dtype: "str"
        choices: ["auto", "lsrk", "lsrd", "bary", "geo", "topo", "galacto", "lgroup", "cmb", "data"]
      size:
        info: "Width and height in pixels. Default: from the data."
        dtype: "int"
      height:
        info: "Pixels from south to north, for a rectangular image; --size is then its width."
        dtype: "int"
      cell:
        info: "Pixel size. Default: from the longest baseline."
        dtype: "str"
      weighting:
        info: "Weights of the dirty image, PSF and residual. Default: briggs."
        dtype: "str"
        choices: ["natural", "uniform", "briggs"]
      robust:
        info: "Briggs weighting: -2 is near uniform, 2 near natural. Default: 0.5."
        dtype: "float"
      uvtaper:
        info: "Gaussian taper: its FWHM on the sky, MAJOR,MINOR,ANGLE, or the baseline at which weights halve."
        dtype: "str"
      restoring-beam:
        info: "A FWHM; or MAJOR,MINOR,ANGLE; or common, for one beam in all planes. Default: fitted to the PSF."
        dtype: "str"
      phase-center:
        info: "Image centre, as in 'J2000 13h31m08.3 +30d30m33', or its offset from the data's as EAST,NORTH."
        dtype: "str"
      start:
        info: "The sky to start from: a FITS or Difmap model, an earlier run's prefix, or for kine a Gaussian's FWHM. Default: from the data."
        dtype: "str"
      mask:
        info: "Where emission may lie: non-zero pixels of a FITS or CASA image or cube, or CRTF or DS9 regions."
        dtype: "Union[File, Directory]"
      primary-beam:
        info: "The beam to correct for: none, or a FITS file of its power. auto: the telescope's, if known. Default: auto."
        dtype: "str"
      pblimit:
        info: "Corrected images are blank where the primary beam is lower. Default: 0.2."
        dtype: "float"
      gains:
        info: "Self-calibration. none: trust the data. fit: solve gains with the image. selfcal: with kine, solve them after it. auto: solve them if the data need it. Default: auto."
        dtype: "str"
        choices: ["auto", "none", "fit", "selfcal"]
      leakage:
        info: "Solve for polarisation leakage (D-terms). auto: kine does, where the feeds' rotation allows. Default: auto."
        dtype: "str"
        choices: ["auto", "none", "fit"]
      circular-fraction:
        info: "The source's mean V/I, which fixes the ratio of the hands' gains. Default: 0 for VLBI."
        dtype: "float"
      solint:
        info: "Time between gain solutions. Default: from the data."
        dtype: "str"
      save-calibrated:
        info: "Also write a self-calibrated copy of the data, in the input's format."
        dtype: "bool"
      weights:
        info: "A network from kinems train. Default: the one that comes with kinems."
        dtype: "str"
      passes:
        info: "Most passes of the network. Default: until the noise is reached."
        dtype: "int"
      nsigma:
        info: "Stop once the residual's peak is this many times the noise."
        dtype: "float"
      threshold:
        info: "Stop once the residual's peak is below this many Jy/beam."
        dtype: "float"
      data-products:
        info: "What to fit, as a list from vis,amp,logamp,cphase,camp,logcamp: visibilities, amplitudes, closure phases and closure amplitudes. Default: from the data."
        dtype: "str"
      gain-error:
        info: "Expected fractional error of a station's amplitude. Default: from the data."
        dtype: "float"
      noise-budget:
        info: "Fraction of each amplitude added to its noise. Default: 0.01."
        dtype: "float"
      average:
        info: "Longest average in time. auto: within scans, as smearing and coherence allow. Default: auto."
        dtype: "str"
      smearing:
        info: "Fraction of the amplitude that averaging may lose at the image's edge. Default: 0.05."
        dtype: "float"
      min-baseline:
        info: "Shortest baseline fitted. auto: leave out those within one site. Default: auto."
        dtype: "str"
      flux:
        info: "Fix the total flux inside the image, in Jy. Default: from the data."
        dtype: "str"
      light-curve:
        info: "Fix each frame's flux, from a table of dates and fluxes."
        dtype: "Union[File, Directory]"
      recipe:
        info: "Which network and optimiser to use; paper is the published method, and far slower. Default: fast."
        dtype: "str"
        choices: ["fast", "paper"]
      entropy:
        info: "Strength of the pull towards the start image: the χ² that one unit of relative entropy costs. Default: the recipe's."
        dtype: "float"
      smoothness:
        info: "Higher values give a smoother image. Default: 1, or 0 for the paper's recipe."
        dtype: "float"
      steps:
        info: "Most steps of each fit. Default: the recipe's."
        dtype: "int"
      tolerance:
        info: "Stop when χ² falls by less than this fraction. Default: the recipe's."
        dtype: "float"
      align:
        info: "What to hold still in a video: core, none, or the feature at EAST,NORTH in the first frame. Default: auto."
        dtype: "str"
      static:
        info: "Fit a video as a steady sky plus a changing one."
        dtype: "bool"
    outputs:
      model:
        dtype: "File"
        implicit: "{current.output}-model.fits"
        must_exist: false
      image:
        dtype: "File"
        implicit: "{current.output}-image.fits"
        must_exist: false
      residual:
        dtype: "File"
        implicit: "{current.output}-residual.fits"
        must_exist: false
      dirty:
        dtype: "File"
        implicit: "{current.output}-dirty.fits"
        must_exist: true
      psf:
        dtype: "File"
        implicit: "{current.output}-psf.fits"
        must_exist: true
      sources:
        dtype: "File"
        implicit: "{current.output}-sources.csv"
        must_exist: false
      caltable:
        dtype: "Directory"
        implicit: "{current.output}-gains.cal"
        must_exist: false
      report:
        dtype: "File"
        implicit: "{current.output}-report.html"
        must_exist: false
      summary:
        dtype: "File"
        implicit: "{current.output}-summary.json"
        must_exist: true
      draws-file:
        dtype: "File"
        implicit: "{current.output}-draws.fits"
        must_exist: false
      error:
        dtype: "File"
        implicit: "{current.output}-error.fits"
        must_exist: false
      model-flux:
        info: "Of Stokes I, in Jy or Jy/beam."
        dtype: "float"
      peak:
        info: "Of Stokes I, in Jy or Jy/beam."
        dtype: "float"
      rms:
        info: "Of Stokes I, in Jy or Jy/beam."
        dtype: "float"
  kinems-predict:
    info: "Fill MODEL_DATA, or a copy of a UVFITS file, from a FITS model."
    command: "kinems predict"
    policies:
      prefix: "--"
    inputs:
      model:
        info: "A FITS model in Jy/pixel."
        dtype: "File"
        required: true
        policies:
          positional: true
      vis:
        info: "Measurement Sets or UVFITS files."
        dtype: "List[Union[MS, File]]"
        required: true
        policies:
          positional: true
          repeat: "list"
        writable: true
      field:
        info: "Field numbers, names or patterns; several make a mosaic. Default: the target fields."
        dtype: "str"
      spw:
        info: "Spectral windows and their channels, as in 0:0;2~3 or *:0~63^2."
        dtype: "str"
      scan:
        info: "Scan numbers, as in 3,7~8."
        dtype: "str"
      intent:
        info: "Scan intents, as in *TARGET* or CALIBRATE_PHASE#ON_SOURCE. Default: the target's scans, where they are marked."
        dtype: "str"
      timerange:
        info: "Times, as in 07:55:00~07:58:00."
        dtype: "str"
      uvrange:
        info: "Projected baseline lengths, as in 2~8klambda or >1km."
        dtype: "str"
      antenna:
        info: "Antennas or baselines, as in ea01&ea02 or !ea05."
        dtype: "str"
      threads:
        info: "Cores to use. Default: all, or on a cluster one for each task."
        dtype: "int"
      memory:
        info: "Most memory to use; on a cluster, for each task. Default: the machine's."
        dtype: "str"
      overwrite:
        info: "Replace existing products."
        dtype: "bool"
      output:
        info: "For UVFITS: the copy to write, or its folder. Default: STEM-predicted.uvfits."
        dtype: "str"
      part:
        info: "Of a kinems model: its image, the continuum and outside sources that were subtracted, or all. Default: all."
        dtype: "str"
        choices: ["all", "image", "subtracted"]
    outputs: {}
  kinems-plot:
    info: "Draw the data beside a model, and an image's contours."
    command: "kinems plot"
    policies:
      prefix: "--"
    inputs:
      vis:
        info: "Measurement Sets or UVFITS files."
        dtype: "List[Union[MS, File]]"
        required: true
        policies:
          positional: true
          repeat: "list"
        writable: true
      field:
        info: "Field numbers, names or patterns; several make a mosaic. Default: the target fields."
        dtype: "str"
      spw:
        info: "Spectral windows and their channels, as in 0:0;2~3 or *:0~63^2."
        dtype: "str"
      scan:
        info: "Scan numbers, as in 3,7~8."
        dtype: "str"
      intent:
        info: "Scan intents, as in *TARGET* or CALIBRATE_PHASE#ON_SOURCE. Default: the target's scans, where they are marked."
        dtype: "str"
      timerange:
        info: "Times, as in 07:55:00~07:58:00."
        dtype: "str"
      uvrange:
        info: "Projected baseline lengths, as in 2~8klambda or >1km."
        dtype: "str"
      antenna:
        info: "Antennas or baselines, as in ea01&ea02 or !ea05."
        dtype: "str"
      threads:
        info: "Cores to use. Default: all, or on a cluster one for each task."
        dtype: "int"
      memory:
        info: "Most memory to use; on a cluster, for each task. Default: the machine's."
        dtype: "str"
      overwrite:
        info: "Replace existing products."
        dtype: "bool"
      output:
        info: "Prefix of the products."
        dtype: "str"
        required: true
      model:
        info: "A FITS model in Jy/pixel, to draw beside the data."
        dtype: "Union[File, Directory]"
      image:
        info: "A FITS image to contour. Default: the one beside the model, or else the model."
        dtype: "Union[File, Directory]"
      format:
        info: "File format; pdf and svg are vector drawings. Default: png."
        dtype: "str"
        choices: ["png", "pdf", "svg"]
      data-column:
        info: "The column to read. Default: CORRECTED_DATA if filled, else DATA."
        dtype: "str"
      stokes:
        info: "What to plot. Default: I, or the only hand present."
        dtype: "str"
        choices: ["I", "pseudoI", "RR", "LL", "XX", "YY"]
      average:
        info: "Longest average in time. auto: up to 5 minutes, as far as the phases hold. Default: auto."
        dtype: "str"
      gains:
        info: "Self-calibrate against the model: none, phase, or fit for amplitudes too. auto: phase for VLBI. Default: auto."
        dtype: "str"
        choices: ["auto", "none", "phase", "fit"]
    outputs: {}
  kinems-simulate:
    info: "Write a Measurement Set of a known sky."
    command: "kinems simulate"
    policies:
      prefix: "--"
    inputs:
      overwrite:
        info: "Replace existing products."
        dtype: "bool"
      seed:
        info: "Seed of every random choice. Default: 0."
        dtype: "int"
      sky:
        info: "A FITS model in Jy/pixel, or one of core-jet, ring, point, radio-galaxy, disc, winding-jet, knots, knots-on-jet, hotspot. Default: core-jet."
        dtype: "str"
      flux:
        info: "Total flux in Jy. Default: 1, or the FITS model's."
        dtype: "str"
      fwhm:
        info: "Size of the sky's knots. Default: 0.4 λ/B for the longest baseline B."
        dtype: "str"
      length:
        info: "Size of the whole source. Default: 24 times --fwhm."
        dtype: "str"
      speed:
        info: "Apparent speed of the knots, in units of c. Default: 11.4."
        dtype: "float"
      redshift:
        info: "Of the source, to turn --speed into a proper motion. Default: 0.593."
        dtype: "float"
      polarisation:
        info: "Linearly polarised fraction. Default: 0.0."
        dtype: "float"
      spectral-index:
        info: "Flux goes as frequency to this power; --flux is at mid-band. Default: 0.0."
        dtype: "float"
      array:
        info: "Station layout. Default: vlba."
        dtype: "str"
        choices: ["vlba", "eht", "vla", "meerkat", "alma"]
      frequency:
        info: "Frequency of the first channel, or with --bandwidth of mid-band. Default: the array's usual one."
        dtype: "str"
      bandwidth:
        info: "Width of the whole band. Default: 0.1% for each channel."
        dtype: "str"
      channels:
        info: "Number of channels. Default: 1."
        dtype: "int"
      declination:
        info: "In degrees. Default: one that suits the array."
        dtype: "float"
      duration:
        info: "Length of each epoch. Default: 8h."
        dtype: "str"
      scans:
        info: "Scans in each epoch. Default: 12."
        dtype: "int"
      integrations:
        info: "Ten-second integrations in each scan. Default: 4."
        dtype: "int"
      epochs:
        info: "Number of epochs. Default: 1."
        dtype: "int"
      cadence:
        info: "Time between epochs. Default: 80d."
        dtype: "str"
      like:
        info: "Take coverage, flags and noise from this set or UVFITS file."
        dtype: "Union[File, Directory]"
      field:
        info: "The field of that set."
        dtype: "str"
      noise:
        info: "Stokes I noise of a sample, in Jy. Default: 0.2% of the flux."
        dtype: "float"
      gain-error:
        info: "Fractional scatter of station amplitudes. Default: 0.0."
        dtype: "float"
      phase-error:
        info: "Scatter of station phases, in degrees. Default: 0.0."
        dtype: "float"
      leakage:
        info: "Rms size of the terms by which each hand leaks into the other. Default: 0.0."
        dtype: "float"
    outputs:
      output:
        info: "The Measurement Set to write. Default: simulated.ms."
        dtype: "MS"
        required: true
  kinems-train:
    info: "Train or fine-tune a U-Net or GU-Net."
    command: "kinems train"
    policies:
      prefix: "--"
    inputs:
      overwrite:
        info: "Replace existing products."
        dtype: "bool"
      network:
        info: "What to train. Default: gunet, or the network of --weights."
        dtype: "str"
        choices: ["gunet", "gunet-paper", "unet"]
      weights:
        info: "Go on from this file, or give shipped for the network that comes with kinems."
        dtype: "str"
      seed:
        info: "Seed of every random choice. Default: 0."
        dtype: "int"
      strategy:
        info: "Train on ever new coverages, on one other, or on the true one. A transfer ends on the true one. Default: distribution."
        dtype: "str"
        choices: ["distribution", "single", "true", "distribution-transfer", "single-transfer"]
      array:
        info: "Default: any, which invents arrays. gauss is the paper's coverage."
        dtype: "str"
        choices: ["any", "gauss", "vlba", "eht", "vla", "meerkat", "alma"]
      like:
        info: "Take the coverage from this set or UVFITS file."
        dtype: "Union[File, Directory]"
      field:
        info: "The field of that set."
        dtype: "str"
      cell:
        info: "Pixel size for that set. Default: as image would choose."
        dtype: "str"
      skies:
        info: "A folder of FITS images. Default: generated skies."
        dtype: "Union[File, Directory]"
      recipe:
        info: "paper: one pass, Adam, squared error, and an input SNR of 30 dB. Default: fast."
        dtype: "str"
        choices: ["fast", "paper"]
      size:
        info: "Pixels a side; a multiple of 16. Default: 64."
        dtype: "int"
      batch:
        info: "Images in a step; a multiple of 4. Default: 4."
        dtype: "int"
      steps:
        info: "Steps to take. Default: 2,000, or as --time allows."
        dtype: "int"
      time:
        info: "Train for this long."
        dtype: "str"
    outputs:
      output:
        info: "The weights file to write. Default: weights.safetensors."
        dtype: "File"
        required: true
  kinems-render:
    info: "Sample a fitted kine field at any times and pixel size."
    command: "kinems render"
    policies:
      prefix: "--"
    inputs:
      prefix:
        info: "The prefix of a kine run."
        dtype: "str"
        required: true
        policies:
          positional: true
      overwrite:
        info: "Replace existing products."
        dtype: "bool"
      output:
        info: "Prefix of the products."
        dtype: "str"
        required: true
      times:
        info: "MJDs or ISO dates, separated by commas. Default: the fitted frames."
        dtype: "str"
      every:
        info: "Evenly spaced frames, this far apart."
        dtype: "str"
      size:
        info: "Width and height in pixels. Default: enough for the fitted field of view."
        dtype: "int"
      cell:
        info: "Pixel size. Default: as fitted."
        dtype: "str"
    outputs:
      model:
        dtype: "File"
        implicit: "{current.output}-model.fits"
        must_exist: true
  kinems-modelfit:
    info: "Fit points and Gaussians to each epoch."
    command: "kinems modelfit"
    policies:
      prefix: "--"
    inputs:
      vis:
        info: "Measurement Sets or UVFITS files."
        dtype: "List[Union[MS, File]]"
        required: true
        policies:
          positional: true
          repeat: "list"
        writable: true
      field:
        info: "Field numbers, names or patterns; several make a mosaic. Default: the target fields."
        dtype: "str"
      spw:
        info: "Spectral windows and their channels, as in 0:0;2~3 or *:0~63^2."
        dtype: "str"
      scan:
        info: "Scan numbers, as in 3,7~8."
        dtype: "str"
      intent:
        info: "Scan intents, as in *TARGET* or CALIBRATE_PHASE#ON_SOURCE. Default: the target's scans, where they are marked."
        dtype: "str"
      timerange:
        info: "Times, as in 07:55:00~07:58:00."
        dtype: "str"
      uvrange:
        info: "Projected baseline lengths, as in 2~8klambda or >1km."
        dtype: "str"
      antenna:
        info: "Antennas or baselines, as in ea01&ea02 or !ea05."
        dtype: "str"
      threads:
        info: "Cores to use. Default: all, or on a cluster one for each task."
        dtype: "int"
      memory:
        info: "Most memory to use; on a cluster, for each task. Default: the machine's."
        dtype: "str"
      overwrite:
        info: "Replace existing products."
        dtype: "bool"
      output:
        info: "Prefix of the products."
        dtype: "str"
        required: true
      redshift:
        info: "Give brightness temperatures in the source's frame."
        dtype: "float"
      data-column:
        info: "The column to read. Default: CORRECTED_DATA if filled, else DATA."
        dtype: "str"
      frames:
        info: "One model for each epoch, all data, each scan, or each duration. Default: epoch."
        dtype: "str"
      phase-center:
        info: "The centre of the search, written as for kinems image."
        dtype: "str"
      start:
        info: "Start from a Difmap model, a FITS image or CC table, or the prefix of a run."
        dtype: "str"
      components:
        info: "Most components. Default: 10, or those that --start lists."
        dtype: "int"
      shape:
        info: "The components' shape. auto: round Gaussians, or as --start lists them. Default: auto."
        dtype: "str"
        choices: ["auto", "point", "round", "elliptical"]
      radius:
        info: "How far from the centre to look. Default: 32 λ/B for the longest baseline B."
        dtype: "str"
      gains:
        info: "Station gains: none, fit, or closures, which also leaves every amplitude free. auto: fit if needed. Default: auto."
        dtype: "str"
        choices: ["auto", "none", "fit", "closures"]
      gain-error:
        info: "Expected fractional error of a station's amplitude. Default: from the data."
        dtype: "float"
      solint:
        info: "Time between gain solutions. Default: the averaging time."
        dtype: "str"
    outputs:
      components-file:
        dtype: "File"
        implicit: "{current.output}-components.csv"
        must_exist: true
  kinems-flow:
    info: "Measure motion in a fitted video."
    command: "kinems flow"
    policies:
      prefix: "--"
    inputs:
      prefix:
        info: "The prefix of a kine run."
        dtype: "str"
        required: true
        policies:
          positional: true
      overwrite:
        info: "Replace existing products."
        dtype: "bool"
      output:
        info: "Prefix of the products."
        dtype: "str"
        required: true
      every:
        info: "Time between velocity maps. Default: one map between each two epochs."
        dtype: "str"
      redshift:
        info: "Also give speeds in units of c."
        dtype: "float"
      threshold:
        info: "Faintest emission to measure, as a fraction of the peak. Default: 0.001."
        dtype: "float"
      components:
        info: "Most Gaussian components in a frame. Default: 8."
        dtype: "int"
    outputs:
      flow:
        dtype: "File"
        implicit: "{current.output}-flow.fits"
        must_exist: true
      tracks:
        dtype: "File"
        implicit: "{current.output}-tracks.csv"
        must_exist: true
  kinems-export:
    info: "Convert a model for Difmap, AIPS or eht-imaging."
    command: "kinems export"
    policies:
      prefix: "--"
    inputs:
      model:
        info: "A FITS model in Jy/pixel."
        dtype: "File"
        required: true
        policies:
          positional: true
      overwrite:
        info: "Replace existing products."
        dtype: "bool"
      format:
        info: "The program to write for. auto: by the ending of -o, or else ehtim for a video, difmap for an image, and aips for a Difmap model. Default: auto."
        dtype: "str"
        choices: ["auto", "ehtim", "difmap", "aips"]
    outputs:
      output:
        info: "The file to write. Default: the model's name with .h5, .mod or -cc.fits."
        dtype: "File"
        required: true
