"""The package's errors. Each message is one line that a user can act on."""


class FlowguardError(Exception):
    """Anything that is the fault of an input, an option or the machine, not of the code."""


class UsageError(FlowguardError):
    """An option, or a file of options, is wrong."""


class InputError(FlowguardError):
    """An input cannot be read."""


class ModelError(FlowguardError):
    """A model cannot be opened, or cannot run on this input or device."""


class OutputError(FlowguardError):
    """A result or a temporary file cannot be written."""


class ClusterError(FlowguardError):
    """The cluster that was asked for cannot be reached, or cannot finish the work."""


class StateError(FlowguardError):
    """What earlier runs left in the state's folder cannot be used."""
