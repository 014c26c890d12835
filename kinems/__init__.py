"""Radio interferometric imaging. Each function is the command of the same name, with the same options."""

from kinems.commands import COMMANDS
from kinems.errors import FitError, InputError

image = COMMANDS["image"].function()
predict = COMMANDS["predict"].function()
info = COMMANDS["info"].function()
plot = COMMANDS["plot"].function()
render = COMMANDS["render"].function()
modelfit = COMMANDS["modelfit"].function()
flow = COMMANDS["flow"].function()
export = COMMANDS["export"].function()
simulate = COMMANDS["simulate"].function()
train = COMMANDS["train"].function()
demo = COMMANDS["demo"].function()

__all__ = [
    "FitError",
    "InputError",
    "demo",
    "export",
    "flow",
    "image",
    "info",
    "modelfit",
    "plot",
    "predict",
    "render",
    "simulate",
    "train",
]
