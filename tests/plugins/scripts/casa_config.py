"""CASA's settings for the tests: nothing is downloaded or reported."""

import casadata

measurespath = casadata.datapath
measures_auto_update = data_auto_update = False
telemetry_enabled = crashreporter_enabled = False
logfile = "casa.log"
